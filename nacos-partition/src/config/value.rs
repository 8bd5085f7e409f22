//! Parsers for single values.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Deserializer, de};

use super::error::ValueError;
use super::{AlertKind, Language};
use crate::model::{Backoff, Missed, Rate};

/// Positive durations that are safe to add to an `Instant`.
pub(super) const DURATION_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_hours(365 * 24);

/// Defines functions for `deserialize_with`, for a field of the type or an `Option` of it.
macro_rules! define_readers {
    ($($name:ident($text:ident) -> $type:ty = $parse:expr;)+) => {$(
        pub(super) fn $name<'de, D, T>(deserializer: D) -> Result<T, D::Error>
        where
            D: Deserializer<'de>,
            T: From<$type>,
        {
            let $text = &String::deserialize(deserializer)?;
            $parse.map(<T as From<$type>>::from).map_err(de::Error::custom)
        }
    )+};
}

define_readers! {
    read_bool(text) -> bool = parse_bool(text);
    read_count(text) -> u32 = parse_number(text, 1..=10_000);
    read_attempts(text) -> u32 = parse_number(text, 1..=u32::MAX);
    read_connections(text) -> u32 = parse_number(text, 6..=10_000);
    read_port(text) -> u16 = parse_number(text, 1..=u16::MAX);
    read_weight(text) -> f64 = parse_number(text, 0.0..=10_000.0);
    read_duration(text) -> Duration = parse_duration(text, DURATION_RANGE);
    read_lease(text) -> Duration =
        parse_duration(text, Duration::from_millis(200)..=Duration::from_mins(10));
    read_grace(text) -> Duration = parse_duration(text, Duration::ZERO..=Duration::from_hours(24));
    read_connection_age(text) -> Duration =
        parse_duration(text, Duration::from_secs(1)..=Duration::from_hours(24));
    read_replica_lag(text) -> Duration =
        parse_duration(text, Duration::from_secs(1)..=Duration::from_hours(7 * 24));
    read_alert_kind(text) -> AlertKind = AlertKind::from_name(text)
        .ok_or("must be dingtalk, feishu, wecom, slack or webhook");
    read_language(text) -> Language = Language::from_tag(text).ok_or("must be \"en\" or \"zh\"");
    read_backoff(text) -> Backoff = text.parse();
    read_rate(text) -> Rate = text.parse();
    read_missed(text) -> Missed = match text.to_lowercase().as_str() {
        "latest" => Ok(Missed::Latest),
        "all" => Ok(Missed::All),
        _ => Err("must be \"latest\" or \"all\""),
    };
    read_data_id(text) -> String = parse_name(text, ".:_-", 256);
    read_service(text) -> String = parse_name(text, ".:_-", 512);
    read_group(text) -> String = parse_name(text, ".:_-", 128);
    read_access_key(text) -> String = parse_name(text, "._-", 128);
    read_cluster(text) -> String = parse_name(text, "-", 64);
    read_context_path(text) -> String = parse_name(text, "/._-", 128);
    read_namespace(text) -> String = parse_name(text, "_-", 64)
        .map_err(|error| format!("{error}; use the namespace's ID, not its name"));
    read_timezone(text) -> String = parse_name(text, "/:+_-", 64)
        .or(Err("must be a zone such as \"Asia/Shanghai\" or \"+08:00\""));
    read_ip(text) -> IpAddr = text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified())
        .ok_or("must be one IP address of this host, such as \"10.0.0.7\"");
    read_address(text) -> SocketAddr = text.replace("localhost:", "127.0.0.1:").parse()
        .or(Err("must be an IP address and a port, such as \"127.0.0.1:9090\""));
}

pub(super) fn parse_bool(text: &str) -> Result<bool, ValueError> {
    match text.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

pub(super) fn parse_number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, ValueError>
where
    T: FromStr + PartialOrd + Display,
{
    let (min, max) = (range.start(), range.end());
    match text.replace('_', "").parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ if "0.5".parse::<T>().is_ok() => {
            Err(format!("must be a number from {min} to {max}").into())
        }
        _ => Err(format!("must be a whole number from {min} to {max}").into()),
    }
}

pub(super) fn parse_duration(
    text: &str,
    range: RangeInclusive<Duration>,
) -> Result<Duration, ValueError> {
    let [min, max] = [*range.start(), *range.end()].map(format_duration);
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if range.contains(&duration) => Ok(duration),
        Ok(_) if range == DURATION_RANGE => Err("must be from 1ms to 365 days".into()),
        Ok(_) => Err(format!("must be from {min} to {max}").into()),
        Err(_) => Err("must be a duration with a unit, such as \"250ms\" or \"4s\"".into()),
    }
}

fn parse_name(text: &str, symbols: &str, max_length: usize) -> Result<String, ValueError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || symbols.contains(c);
    if text.len() <= max_length && text.chars().all(is_allowed) {
        return Ok(text.into());
    }
    Err(format!("must be at most {max_length} ASCII letters, digits and `{symbols}`").into())
}
