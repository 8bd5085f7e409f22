//! Parses and validates the value of one option.

use std::ops::RangeInclusive;
use std::time::Duration;

use syn::meta::ParseNestedMeta;
use syn::{Error, ExprPath, LitBool, LitInt, LitStr, Result, Token, parse::Parse};

/// The width of the name column in the library's tables.
const MAX_NAME_LENGTH: usize = 128;

// An option has the same limits here as in `Nacos.toml`.
pub const MAX_COUNT: u32 = 10_000;
const DURATION_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);
const RATE_ROW_RANGE: RangeInclusive<f64> = 0.001..=1e9;

pub fn read_flag(meta: &ParseNestedMeta) -> Result<()> {
    if meta.input.is_empty() || meta.input.peek(Token![,]) {
        return Ok(());
    }
    Err(meta.error("this option takes no value: write its name alone, then a comma"))
}

/// The name alone means `true`.
pub fn read_boolean(meta: &ParseNestedMeta) -> Result<bool> {
    read_flag(meta)
        .map(|()| true)
        .or_else(|_| parse_assignment(meta, "`true` or `false`").map(|it: LitBool| it.value))
}

pub fn read_text(meta: &ParseNestedMeta) -> Result<LitStr> {
    let text: LitStr = parse_assignment(meta, "a string in quotes")?;
    if text.value().trim().is_empty() {
        return Err(Error::new(text.span(), "this option cannot be empty"));
    }
    Ok(text)
}

/// An integer, or any key as a string. Start-up checks it against the key's type.
pub fn read_key(meta: &ParseNestedMeta) -> Result<LitStr> {
    if meta.input.peek2(LitStr) {
        return read_text(meta);
    }
    let number: LitInt = parse_assignment(meta, "a key: an integer, or a string in quotes")?;
    Ok(LitStr::new(number.base10_digits(), number.span()))
}

pub fn read_job_names(meta: &ParseNestedMeta) -> Result<Vec<String>> {
    let (text, mut names) = (read_text(meta)?, Vec::new());
    for name in text.value().split(',').map(|name| name.trim().to_owned()) {
        if name.is_empty() || names.contains(&name) {
            let message = r#"expected distinct job names between commas, such as "accrue, fees""#;
            return Err(Error::new(text.span(), message));
        }
        names.push(name);
    }
    Ok(names)
}

pub fn read_name(meta: &ParseNestedMeta) -> Result<LitStr> {
    read_text(meta).and_then(check_name_length)
}

pub fn check_name_length(name: LitStr) -> Result<LitStr> {
    if name.value().chars().count() > MAX_NAME_LENGTH {
        let message = format!(
            "a job's name has at most {MAX_NAME_LENGTH} characters: give a shorter `name = \"..\"`"
        );
        return Err(Error::new(name.span(), message));
    }
    Ok(name)
}

/// Returns the value that `choices` maps the option's string to.
pub fn read_choice<T: Copy>(meta: &ParseNestedMeta, choices: &[(&str, T)]) -> Result<T> {
    let expected: Vec<_> = choices
        .iter()
        .map(|(name, _)| format!("{name:?}"))
        .collect();
    let expected = expected.join(" or ");
    let literal: LitStr = parse_assignment(meta, &expected)?;
    let found = choices.iter().find(|(name, _)| *name == literal.value());
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| Error::new(literal.span(), format!("expected {expected}")))
}

pub fn read_count(meta: &ParseNestedMeta, max: u32) -> Result<u32> {
    let expected = format!("a whole number from 1 to {max}");
    let number: LitInt = parse_assignment(meta, &expected)?;
    let count = number
        .base10_parse()
        .ok()
        .filter(|count| (1..=max).contains(count));
    count.ok_or_else(|| Error::new(number.span(), format!("expected {expected}")))
}

pub fn read_duration(meta: &ParseNestedMeta) -> Result<Duration> {
    let expected = r#"a duration from 1ms to 365 days, such as "250ms", "30s" or "1h 30m""#;
    parse_validated(meta, expected, parse_duration).map(|(_, duration)| duration)
}

pub fn read_backoff(meta: &ParseNestedMeta) -> Result<LitStr> {
    let expected =
        r#"the initial delay, such as "5s", or the initial and maximum delay, such as "1s..1h""#;
    let parse = |text: &str| {
        let (first, max) = text.split_once("..").unwrap_or((text, text));
        (parse_duration(first)? <= parse_duration(max)?).then_some(())
    };
    parse_validated(meta, expected, parse).map(|(text, ())| text)
}

pub fn read_rate(meta: &ParseNestedMeta) -> Result<LitStr> {
    let expected = r#"a rate above zero, such as "50/s", "10/m", "100/h" or "5/10s""#;
    let parse = |text: &str| {
        let (row_count, period) = text.split_once('/')?;
        let (row_count, period) = (row_count.trim().parse().ok()?, period.trim());
        let multiplier = if period.starts_with(char::is_alphabetic) {
            "1"
        } else {
            ""
        };
        parse_duration(&format!("{multiplier}{period}"))?;
        RATE_ROW_RANGE.contains(&row_count).then_some(())
    };
    parse_validated(meta, expected, parse).map(|(text, ())| text)
}

pub fn read_function(meta: &ParseNestedMeta) -> Result<ExprPath> {
    let expected = "the path of a function";
    if meta.input.peek2(LitStr) {
        let quoted: LitStr = parse_assignment(meta, expected)?;
        let path = quoted.parse();
        return path.map_err(|_| Error::new(quoted.span(), format!("expected {expected}")));
    }
    parse_assignment(meta, expected)
}

fn parse_duration(text: &str) -> Option<Duration> {
    let duration = humantime::parse_duration(text.trim()).ok()?;
    DURATION_RANGE.contains(&duration).then_some(duration)
}

/// Returns the string literal and the result of `parse` for it.
fn parse_validated<T>(
    meta: &ParseNestedMeta,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<(LitStr, T)> {
    let text: LitStr = parse_assignment(meta, expected)?;
    match parse(&text.value()) {
        Some(value) => Ok((text, value)),
        None => Err(Error::new(text.span(), format!("expected {expected}"))),
    }
}

/// Parses the tokens after the option's `=`.
fn parse_assignment<T: Parse>(meta: &ParseNestedMeta, expected: &str) -> Result<T> {
    let value = meta
        .value()
        .map_err(|_| meta.error(format!("expected `=` and {expected} after this option")))?;
    let span = value.span();
    value
        .parse()
        .map_err(|_| Error::new(span, format!("expected {expected}")))
}
