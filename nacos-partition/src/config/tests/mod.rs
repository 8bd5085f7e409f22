mod environment;
mod file;
mod layers;
mod throttle_and_alerts;
mod urls;

use super::Config;

const DATABASE: &str = "[database]\nurl = 'sqlite://shop.db'\n";

/// Parses `text` followed by a database, so that its lines keep their numbers.
fn parse_config(text: &str) -> Config {
    format!("{text}\n{DATABASE}").parse().unwrap()
}

#[track_caller]
fn assert_rejected(text: &str, fragments: &[&str]) {
    let document = if text.contains("[database]") {
        text.to_owned()
    } else {
        format!("{text}\n{DATABASE}")
    };
    assert_error_contains(document.parse(), fragments);
}

/// Every secret in these tests contains `hunter2`.
#[track_caller]
fn assert_error_contains(result: Result<Config, super::ConfigError>, fragments: &[&str]) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert_eq!(format!("{error:?}"), message);
    assert!(!message.contains("hunter2"), "{message}");
    for fragment in fragments {
        assert!(message.contains(fragment), "no {fragment:?} in: {message}");
    }
}
