use std::time::Duration;

use secrecy::ExposeSecret;

use super::{assert_rejected, parse_config};
use crate::config::source::Source;
use crate::config::{AlertKind, Config, Language};

#[test]
fn throttle_is_enabled_by_default() {
    let throttle = parse_config("").throttle;
    assert!(throttle.enabled && throttle.replicas.is_empty());
    assert_eq!(throttle.max_replica_lag, Duration::from_secs(5));
}

#[test]
fn replicas_keep_their_passwords_and_databases() {
    let config = parse_config(
        "[databases.ds_0]\nurl = 'mysql://h/d'\n[throttle]\n\
         replicas = ['mysql://u:hunter2,x@r1/d?sslmode=disable', 'ds_0=jdbc:mariadb://r2']\n\
         query = '''\n  SELECT 1 -- comment\n\tFROM flags\n'''",
    );
    let [first, second] = &config.throttle.replicas[..] else {
        panic!("expected two replicas");
    };
    let url = first.url.expose_secret();
    assert!(url.starts_with("mysql://u:hunter2,x@r1/d?"), "{url}");
    assert_eq!(first.database, None);
    assert_eq!(second.url.expose_secret(), "mysql://r2");
    assert_eq!(second.database.as_deref(), Some("ds_0"));
    let query = config.throttle.query.as_deref();
    assert_eq!(query, Some("SELECT 1 -- comment\n\tFROM flags"));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn invalid_replica_is_rejected_by_its_number() {
    for (entry, problem) in [
        ("postgres://u:hunter2@h/d", "must be a MySQL URL"),
        ("hunter2=mysql://h", "[databases.NAME]"),
    ] {
        let text = format!("[throttle]\nreplicas = ['mysql://h', '{entry}']");
        assert_rejected(&text, &["line 2", "entry 2", problem]);
    }
}

#[test]
fn alerts_are_numbered_and_take_secrets_from_the_environment() {
    let text = "database.url = 'sqlite:a'\n\
                [[alerts]]\nkind = 'slack'\nurl = 'https://h/hunter2'\njobs = ['a', 'b']\n\
                [[alerts]]\nkind = 'DingTalk'\nlanguage = 'zh-CN'";
    let mut source = Source::parse("file", text).unwrap();
    let env = [
        ("NACOS_PARTITION_ALERTS__2__URL", "https://h/?t=hunter2"),
        ("NACOS_PARTITION_ALERTS__2__SECRET", "hunter2"),
    ];
    let env = env.map(|(name, value)| (name.into(), value.into()));
    source.apply_env(env).unwrap();
    let config = Config::from_source(source, "file").unwrap();
    let [slack, dingtalk] = &config.alerts[..] else {
        panic!("expected two alerts");
    };
    assert_eq!(slack.jobs, ["a", "b"]);
    assert_eq!(slack.language, Language::English);
    assert_eq!(dingtalk.kind, AlertKind::DingTalk);
    assert_eq!(dingtalk.language, Language::Chinese);
    assert_eq!(dingtalk.secret.as_ref().unwrap().expose_secret(), "hunter2");
    assert!(!format!("{config:#?}").contains("hunter2"));
}

#[test]
fn invalid_alert_is_rejected_without_its_url() {
    for (keys, problem) in [
        ("url = 'https://h/hunter2'", "`alerts.1.kind` is missing"),
        ("kind = 'slack'", "`alerts.1.url` is missing"),
        ("kind = 'hunter2'", "dingtalk, feishu"),
        ("kind = 'slack'\nurl = 'h/hunter2'", "https://"),
        ("kind = 'slack'\nlanguage = 'fr'", "\"zh\""),
        (
            "kind = 'wecom'\nurl = 'https://h'\nsecret = 'hunter2'",
            "no signature",
        ),
    ] {
        assert_rejected(&format!("[[alerts]]\n{keys}"), &[problem]);
    }
    assert_rejected("[alerts]\nurl = 'https://h/hunter2'", &["[[alerts]]"]);
}
