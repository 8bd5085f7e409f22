//! Signs requests with an Aliyun AccessKey, as the Java client does for MSE.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::RequestBuilder;
use secrecy::ExposeSecret;
use sha1::Sha1;
use sha2::Sha256;

use super::api::{ApiVersion, Request};
use super::config_item::get_tenant;
use crate::config::{AccessKey, NacosConfig};

/// Naming requests carry the signature in the query, and config requests in headers.
pub(super) fn sign_request(
    builder: RequestBuilder,
    request: Request,
    api: ApiVersion,
    nacos: &NacosConfig,
    key: &AccessKey,
    now: Timestamp,
) -> RequestBuilder {
    let millis = now.as_millisecond().to_string();
    let (id, group) = (key.id.expose_secret(), &nacos.group);
    let version = key.region.as_ref().map(|_| ("signatureVersion", "v4"));
    if let Request::ReadItem = request {
        let text = match get_tenant(api, nacos) {
            Some(tenant) => format!("{tenant}+{group}+{millis}"),
            None => format!("{group}+{millis}"),
        };
        let signature = compute_signature(key, &text, now);
        let headers = [
            ("Spas-AccessKey", id),
            ("Timestamp", &millis),
            ("Spas-Signature", &signature),
        ];
        let headers = headers.into_iter().chain(version);
        headers.fold(builder, |builder, (name, value)| {
            builder.header(name, value)
        })
    } else {
        let text = format!("{millis}@@{group}@@{}", nacos.service);
        let signature = compute_signature(key, &text, now);
        let params = [
            ("ak", id),
            ("data", &text),
            ("signature", &signature),
            ("app", "nacos-partition"),
        ];
        builder.query(&Vec::from_iter(params.into_iter().chain(version)))
    }
}

fn compute_signature(key: &AccessKey, text: &str, now: Timestamp) -> String {
    let mut secret = key.secret.expose_secret().to_owned();
    if let Some(region) = &key.region {
        let date = now.strftime("%Y%m%d").to_string();
        let scopes = [date.as_str(), region, "mse-nacos", "aliyun_v4_request"];
        let derive_key = |key: Vec<u8>, scope| compute_mac::<Hmac<Sha256>>(key, scope);
        let first_key = format!("aliyun_v4{secret}").into_bytes();
        secret = BASE64_STANDARD.encode(scopes.into_iter().fold(first_key, derive_key));
    }
    BASE64_STANDARD.encode(compute_mac::<Hmac<Sha1>>(secret, text))
}

pub(crate) fn compute_mac<M: KeyInit + Mac>(key: impl AsRef<[u8]>, text: &str) -> Vec<u8> {
    let mac = M::new_from_slice(key.as_ref()).expect("HMAC takes any key");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}
