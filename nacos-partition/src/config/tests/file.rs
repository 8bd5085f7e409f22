use std::time::Duration;

use secrecy::ExposeSecret;

use super::{DATABASE, assert_error_contains, assert_rejected, parse_config};
use crate::config::Config;
use crate::config::table::list_tables;
use crate::model::{Backoff, Rate};

fn load_bytes(bytes: &[u8]) -> Result<Config, crate::ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::from_file_and_env(file.path(), [])
}

#[test]
fn omitted_keys_have_documented_defaults() {
    let config = Config::for_database("sqlite://shop.db").unwrap();
    assert!(config.nacos.is_none() && config.admin.is_none() && config.jobs.is_empty());
    assert_eq!(
        (config.database.max_connections, config.database.timezone),
        (20, None)
    );
    let node = config.node;
    assert_eq!(
        (node.ip, node.port, node.weight, node.register),
        (None, None, 1.0, true)
    );
    assert_eq!(
        (node.lease.as_secs(), node.shutdown_grace.as_secs()),
        (4, 25)
    );

    let nacos = parse_config("[nacos]\nserver_addr = 'h'\nservice = 's'\nnamespace = ''")
        .nacos
        .unwrap();
    assert_eq!(
        [nacos.namespace, nacos.group, nacos.cluster],
        ["public", "DEFAULT_GROUP", "DEFAULT"]
    );
}

#[test]
fn job_table_sets_every_option() {
    let config = parse_config(
        "[jobs.settle]\nenabled = false\nconcurrency = 1_000\nbatch_size = 2\nmax_attempts = 3\n\
         poll = '250ms'\ntimeout = '1m 30s'\nbackoff = '2s..1m'\nrate = '5/10s'\n\
         max_delay = '2m'\nrow_security = true",
    );
    let job = &config.jobs["settle"];
    assert_eq!(
        (
            job.enabled,
            job.concurrency,
            job.batch_size,
            job.max_attempts
        ),
        (Some(false), Some(1000), Some(2), Some(3))
    );
    assert_eq!(
        (job.poll, job.timeout),
        (
            Some(Duration::from_millis(250)),
            Some(Duration::from_secs(90))
        )
    );
    assert_eq!(
        job.backoff,
        Some(Backoff {
            first: Duration::from_secs(2),
            max: Duration::from_secs(60)
        })
    );
    assert_eq!(job.rate, Some(Rate { per_second: 0.5 }));
    assert_eq!(job.max_delay, Some(Duration::from_mins(2)));
    assert_eq!(job.row_security, Some(true));
}

#[test]
fn backoff_and_rate_accept_short_forms_and_reject_zero() {
    let parse_backoff = |text: &str| {
        text.parse()
            .map(|b: Backoff| (b.first.as_secs(), b.max.as_secs()))
    };
    assert_eq!(parse_backoff("5s"), Ok((5, 3600)));
    assert_eq!(parse_backoff("2h"), Ok((7200, 7200)));
    assert_eq!(
        "1s .. 1h".parse(),
        Ok(crate::model::JobSettings::default().backoff)
    );
    for invalid in ["", "5", "0s", "1h..1s", "1s..", "1s..1000years"] {
        assert!(parse_backoff(invalid).is_err(), "{invalid}");
    }
    for (text, per_second) in [
        ("50/s", 50.0),
        ("30 / m", 0.5),
        ("7200/h", 2.0),
        ("0.5/s", 0.5),
    ] {
        assert_eq!(text.parse(), Ok(Rate { per_second }));
    }
    for invalid in ["50", "0/s", "-1/s", "nan/s", "inf/s", "5/0s", "5/", "/s"] {
        assert!(invalid.parse::<Rate>().is_err(), "{invalid}");
    }
}

#[test]
fn file_with_bom_crlf_and_chinese_comments_is_loaded() {
    let text =
        "\u{feff}# 订单任务\r\n[database] # 数据库\r\nurl = 'sqlite://C:\\data\\shop.db'\r\n";
    let config = load_bytes(text.as_bytes()).unwrap();
    assert_eq!(
        config.database.url.expose_secret(),
        r"sqlite://C:\data\shop.db"
    );
    assert!(config.path.is_some());
    assert_error_contains(
        load_bytes(format!("{text}uri = 1\r\n").as_bytes()),
        &["line 4", "`uri`"],
    );
}

#[test]
fn unreadable_file_error_names_the_cause() {
    let gbk = [b"# \xb6\xa9\xb5\xa5\n", DATABASE.as_bytes()].concat();
    assert_error_contains(load_bytes(&gbk), &["UTF-8"]);
    assert_error_contains(load_bytes("订".repeat(30_000).as_bytes()), &["64 KiB"]);
    assert_error_contains(
        Config::from_file_and_env("no/such.toml".as_ref(), []),
        &["no/such.toml", "NACOS_PARTITION_CONFIG"],
    );
}

#[test]
fn spring_key_names_and_quoted_numbers_are_accepted() {
    let config = parse_config(
        "[nacos]\nserverAddr = 'h'\nservice-name = 's'\ncluster-name = 'HZ'\nnamespaceId = 'dev'\n\
         username = 'app'\npassword = 1_234\n[Node]\nport = '8080'\nregister = 'False'\nshutdown-grace = '0s'",
    );
    let nacos = config.nacos.unwrap();
    assert_eq!(
        [nacos.service, nacos.cluster, nacos.namespace],
        ["s", "HZ", "dev"]
    );
    assert_eq!(nacos.credentials.unwrap().password.expose_secret(), "1_234");
    assert_eq!(
        (
            config.node.port,
            config.node.register,
            config.node.shutdown_grace
        ),
        (Some(8080), false, Duration::ZERO)
    );
}

#[test]
fn unknown_or_misplaced_key_is_rejected() {
    assert_rejected(
        "[nacos]\nserver_addr = 'h'\nservce = 's'",
        &["line 3", "`servce`", "service"],
    );
    assert_rejected(
        "[jobs.a]\nconcurency = 1",
        &["line 2", "[jobs.a]", "concurrency"],
    );
    assert_rejected("[nacos]\nport = 8848", &["line 2", "[node]"]);
    assert_rejected("server_addr = 'h'", &["line 1", "[nacos]"]);
    assert_rejected("[job.a]\npoll = '1s'", &["line 1", "[jobs.NAME]"]);
    assert_rejected("[jobs]\npoll = '1s'", &["line 2", "[jobs.NAME]"]);
    assert_rejected(
        "[spring.cloud.nacos]\nusername = 'u'",
        &["`spring`", "[nacos]"],
    );
    assert_rejected(
        "[nacos.discovery]\nservice = 's'",
        &["`discovery`", "server_addr"],
    );
    assert_rejected(
        "[nacos]\nserver_addr = 'a'\nserver-addr = 'b'",
        &["line 2", "line 3", "keep one"],
    );
}

#[test]
fn out_of_range_value_error_names_line_and_limits() {
    for (table, setting, limit) in [
        ("node", "weight = -1", "0 to 10000"),
        ("node", "weight = nan", "0 to 10000"),
        ("node", "port = 70000", "1 to 65535"),
        ("node", "port = [1]", "one value"),
        ("node", "lease = '100ms'", "200ms to 10m"),
        ("node", "lease = 4", "with a unit"),
        ("node", "ip = '0.0.0.0'", "one IP address"),
        ("node", "register = false", "set `port`"),
        (
            "node",
            "weight = 0\nregister = false\nport = 80",
            "application's instance",
        ),
        ("node", "register = 'no'", "true or false"),
        ("jobs.a", "concurrency = 0", "1 to 10000"),
        ("jobs.a", "batch_size = 10001", "1 to 10000"),
        ("jobs.a", "max_attempts = 1.5", "whole number"),
        ("jobs.a", "poll = '0s'", "from 1ms"),
        ("jobs.a", "max_delay = 5", "with a unit"),
        ("admin", "listen = 9090", "127.0.0.1:9090"),
        (
            "database",
            "max_connections = 5\nurl = 'sqlite:a'",
            "6 to 10000",
        ),
        (
            "database",
            "timezone = \"x'; --\"\nurl = 'sqlite:a'",
            "Asia/Shanghai",
        ),
        ("nacos", "service = 'g@@s'\nserver_addr = 'h'", "ASCII"),
        ("nacos", "namespace = '开发'", "ID, not its name"),
        ("nacos", "username = 'u'\nserver_addr = 'h'", "`password`"),
        ("nacos", "ca_file = 'ca.pem'\nserver_addr = 'h'", "https://"),
    ] {
        assert_rejected(&format!("[{table}]\n{setting}"), &["line 2", limit]);
    }
}

#[test]
fn missing_key_error_names_example_and_variable() {
    assert_rejected(
        "[nacos]\nserver_addr = 'h'",
        &["line 1", "service = \"", "NACOS_PARTITION_NACOS__SERVICE"],
    );
    assert_error_contains("".parse(), &["[database]", "NACOS_PARTITION_DATABASE__URL"]);
}

#[test]
fn token_that_is_invalid_in_a_header_is_rejected() {
    for token in ["hunter2密", " hunter2", "hunter2 "] {
        assert_rejected(&format!("[admin]\ntoken = '{token}'"), &["line 2", "ASCII"]);
    }
    let token = parse_config("[admin]\ntoken = 'a b'").admin.unwrap().token;
    assert_eq!(token.unwrap().expose_secret(), "a b");
}

#[test]
fn non_loopback_listen_address_requires_token() {
    assert_rejected(
        "[admin]\nlisten = '0.0.0.0:9090'\ntoken = ''",
        &["line 2", "`token`"],
    );
    for text in [
        "listen = 'localhost:9090'",
        "listen = '[::1]:9090'",
        "listen = '0.0.0.0:9090'\ntoken = 't'",
    ] {
        let admin = parse_config(&format!("[admin]\n{text}")).admin.unwrap();
        assert_eq!(admin.listen.unwrap().port(), 9090);
    }
}

#[test]
fn error_on_line_with_secret_does_not_quote_it() {
    for value in [
        "hunter2",
        "\"hunter2",
        "“hunter2”",
        r#""hunter2\x""#,
        r#""hunter2\tab""#,
        "['hunter2']",
        "'${PW:hunter2}'",
    ] {
        assert_rejected(&format!("[admin]\ntoken = {value}"), &["line 2"]);
    }
    assert_rejected("[admin]\ntokn = 'hunter2'", &["line 2"]);
    assert_rejected("[node]\nport = 'hunter2'", &["line 2"]);
}

/// Fails for a field that is deserialized by its own type, since serde's errors quote the value.
#[test]
fn invalid_value_of_any_key_is_not_quoted() {
    for (heading, keys) in list_tables() {
        assert!(!keys.is_empty(), "{heading}");
        for key in keys {
            let result = format!("[{heading}]\n{key} = 'hunter2 @'").parse();
            assert_error_contains(result, &[]);
        }
    }
}

#[test]
fn debug_output_contains_no_secret() {
    let config: Config =
        "[nacos]\nserver_addr = 'h'\nservice = 'orders'\nusername = 'u'\npassword = 'hunter2'\n\
        [database]\nurl = 'mysql://u:hunter2@h/d'\n[admin]\ntoken = 'hunter2'"
            .parse()
            .unwrap();
    let debug = format!("{config:#?}");
    assert!(
        debug.contains("orders") && !debug.contains("hunter2"),
        "{debug}"
    );
}

#[test]
fn documentation_lists_every_key() {
    let documentation = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../docs/configuration.md"
    ))
    .unwrap();
    for key in list_tables().iter().flat_map(|(_, keys)| *keys) {
        assert!(documentation.contains(&format!("`{key}`")), "{key}");
    }
    for block in documentation.split("```toml").skip(1) {
        block
            .split("```")
            .next()
            .unwrap()
            .parse::<Config>()
            .unwrap();
    }
}
