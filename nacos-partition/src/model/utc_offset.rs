//! Time zones that are written as an offset.

use jiff::tz::{Offset, TimeZone};

/// `UTC`, `+8`, `GMT+0800` or `GMT+08:00` as an offset east of Greenwich, in the form `+08:00`.
pub(crate) fn normalize_utc_offset(zone: &str) -> Option<String> {
    let upper = zone.to_ascii_uppercase();
    match upper.trim_start_matches("UTC").trim_start_matches("GMT") {
        "" => Some("+00:00".into()),
        offset if !offset.starts_with(['+', '-']) => None,
        offset if offset.contains(':') => Some(offset.into()),
        hours if hours.len() <= 3 => Some(format!("{hours}:00")),
        digits => {
            let (hours, minutes) = digits.split_at_checked(digits.len() - 2)?;
            Some(format!("{hours}:{minutes}"))
        }
    }
}

/// A name from the IANA database, or an offset as Java reads it: `GMT+8` is 8 hours east.
pub(super) fn parse_time_zone(zone: &str) -> Option<TimeZone> {
    TimeZone::get(zone).ok().or_else(|| {
        let offset = normalize_utc_offset(zone).filter(|_| !zone.is_empty())?;
        let (hours, minutes) = offset[1..].split_once(':')?;
        let (hours @ ..=18, minutes @ ..60) =
            (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?)
        else {
            return None;
        };
        let sign = if offset.starts_with('-') { -1 } else { 1 };
        let seconds = sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60);
        Offset::from_seconds(seconds).ok().map(TimeZone::fixed)
    })
}
