//! Sending a message to a chat service or a generic webhook.
//!
//! The URL is a credential, and a response may quote it. So an error holds nothing of either,
//! except numeric codes.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::Hmac;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::Sha256;
use url::{Host, Url};

use super::message::Message;
use crate::config::{AlertConfig, AlertKind};
use crate::nacos::{compute_mac, get_root_cause};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

pub(super) struct Webhook {
    pub config: AlertConfig,
    url: Url,
    client: Client,
}

impl Webhook {
    pub fn new(config: AlertConfig) -> Result<Self, String> {
        let url = Url::parse(config.url.expose_secret()).map_err(|error| error.to_string())?;
        // A redirect would send the message to a host that is not configured.
        let mut builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("nacos-partition/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's roots fails in an image that has none.
            builder = builder.tls_certs_only([]);
        }
        let is_loopback = url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(ip) => ip.is_loopback(),
            Host::Ipv6(ip) => ip.is_loopback(),
        });
        if is_loopback {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| get_root_cause(&error))?;
        Ok(Self {
            config,
            url,
            client,
        })
    }

    /// Identifies the destination in the database, without revealing its URL.
    pub fn get_id(&self) -> u64 {
        xxhash_rust::xxh64::xxh64(&compute_mac::<Hmac<Sha256>>(self.url.as_str(), ""), 0)
    }

    pub async fn send_message(&self, message: &Message) -> Result<(), String> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let describe_error = |error: reqwest::Error| match error.is_timeout() {
            true => format!("the request timed out after {REQUEST_TIMEOUT:?}"),
            false => get_root_cause(&error.without_url())
                .replace(self.url.host_str().unwrap_or_default(), "(host)"),
        };
        let request = self.build_request(message, time);
        let mut response = request.send().await.map_err(describe_error)?;
        if !response.status().is_success() {
            return Err(format!(
                "the response has HTTP status {}",
                response.status()
            ));
        }
        // These services report a failure with HTTP 200.
        let field = match self.config.kind {
            AlertKind::DingTalk | AlertKind::WeCom => "errcode",
            AlertKind::Feishu => "code",
            AlertKind::Slack | AlertKind::Webhook => return Ok(()),
        };
        let mut body = Vec::new();
        while body.len() <= MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(describe_error)?
        {
            body.extend(chunk);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match body[field].as_i64() {
            Some(0) => Ok(()),
            Some(code) => Err(format!(
                "the service refused the message with `{field}` {code}; check `url`, `secret` and \
                 `keyword`, and the bot's allowed addresses"
            )),
            None => Err(format!("the response has no `{field}`; check `kind`")),
        }
    }

    fn build_request(&self, message: &Message, time: Duration) -> RequestBuilder {
        let (text, mut request) = (&message.text, self.client.post(self.url.clone()));
        let (kind, seconds) = (self.config.kind, time.as_secs().to_string());
        let mut body = match kind {
            AlertKind::DingTalk | AlertKind::WeCom => {
                json!({"msgtype": "text", "text": {"content": text}})
            }
            AlertKind::Feishu => json!({"msg_type": "text", "content": {"text": text}}),
            AlertKind::Slack => {
                let text = (text.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
            }
            AlertKind::Webhook => json!(message),
        };
        let sign =
            |key: &str, text: &str| BASE64_STANDARD.encode(compute_mac::<Hmac<Sha256>>(key, text));
        match (
            kind,
            self.config.secret.as_ref().map(|it| it.expose_secret()),
        ) {
            (AlertKind::DingTalk, Some(secret)) => {
                let millis = time.as_millis().to_string();
                let signature = sign(secret, &format!("{millis}\n{secret}"));
                request = request.query(&[("timestamp", millis), ("sign", signature)]);
            }
            (AlertKind::Feishu, Some(secret)) => {
                body["sign"] = sign(&format!("{seconds}\n{secret}"), "").into();
                body["timestamp"] = seconds.into();
            }
            (AlertKind::Webhook, Some(secret)) => {
                request = request
                    .header("X-Signature", sign(secret, &format!("{seconds}\n{body}")))
                    .header("X-Timestamp", seconds);
            }
            _ => {}
        }
        let request = request.header(CONTENT_TYPE, "application/json; charset=utf-8");
        request.body(body.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::condition::{Change, Condition};
    use crate::alerts::parse_alert;

    fn build_request(keys: &str, seconds: u64) -> (reqwest::Request, Value) {
        let webhook = Webhook::new(parse_alert(keys)).unwrap();
        let reason = "<!channel> & @here".into();
        let changes = [Change::Firing(Condition::Paused { reason })];
        let (message, _) = Message::new(&webhook.config, "shop", &[("settle", &changes)]);
        let request = webhook.build_request(&message, Duration::from_secs(seconds));
        let request = request.build().unwrap();
        let body = serde_json::from_slice(request.body().unwrap().as_bytes().unwrap());
        (request, body.unwrap())
    }

    #[test]
    fn dingtalk_signature_matches_the_vector() {
        let (request, _) = build_request("kind = 'dingtalk'\nsecret = 'SECtest'", 1_700_000_000);
        let expected = "token=a&timestamp=1700000000000\
                        &sign=aZLLrriXgn05YbwaGR7knYsLeJADjr9NwLaNNKpxh4g%3D";
        assert_eq!(request.url().query(), Some(expected));
    }

    #[test]
    fn feishu_signature_matches_the_vector() {
        let (_, body) = build_request("kind = 'feishu'\nsecret = 'secret'", 1_599_360_473);
        assert_eq!(body["timestamp"], "1599360473");
        assert_eq!(body["sign"], "q4jswNiMy51J5JuQV566yJat0/lQ/c+22kINzUgKsGU=");
    }

    #[test]
    fn generic_signature_covers_the_timestamp_and_the_sent_bytes() {
        let (request, _) = build_request("kind = 'webhook'\nsecret = 'key'", 17);
        let body = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
        let expected =
            BASE64_STANDARD.encode(compute_mac::<Hmac<Sha256>>("key", &format!("17\n{body}")));
        assert_eq!(request.headers()["X-Timestamp"], "17");
        assert_eq!(request.headers()["X-Signature"], expected);
    }

    #[test]
    fn slack_text_is_escaped() {
        let (_, body) = build_request("kind = 'slack'", 0);
        let text = body["text"].as_str().unwrap();
        assert!(text.contains("&lt;!channel&gt; &amp; ＠here"), "{text}");
        assert_eq!(body["mrkdwn"], false);
    }
}
