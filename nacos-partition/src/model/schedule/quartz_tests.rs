//! Cron expressions that must fire as in Quartz.

use super::Missed;
use super::tests::{assert_fires, parse_schedule, parse_time};

/// What `CronExpression` of Quartz 2.5.2 computes for the year from 1 July 2027, 00:00 UTC: the
/// number of firings, and the sum of their offsets in seconds from that instant.
const QUARTZ_FIRINGS: &[(&str, &str, usize, i64)] = &[
    ("0 0 22-2 * * ?", "GMT+8", 1830, 28_960_848_000),
    ("0 0 22-2/2 * * ?", "GMT+8", 1098, 17_376_508_800),
    ("50-10/5 58-1 9 1 * ?", "GMT+8", 240, 3_491_854_560),
    ("0 0 9 28-3 * ?", "GMT+8", 78, 1_221_890_400),
    ("0 0 9 27-5/3 * ?", "GMT+8", 47, 739_407_600),
    ("0 0 9 1 NOV-FEB ?", "GMT+8", 4, 58_334_400),
    ("0 0 9 1 11-4/2 ?", "GMT+8", 3, 47_617_200),
    ("0 0 9 L-2 * ?", "GMT+8", 12, 203_083_200),
    ("0 0 9 L-2W * ?", "GMT+8", 12, 203_256_000),
    ("0 0 9 L-27 * ?", "GMT+8", 12, 177_163_200),
    ("0 0 9 1,L-1,L * ?", "GMT+8", 36, 583_848_000),
    ("0 0/30 22-2 L-2 NOV-FEB ?", "GMT+8", 40, 677_642_400),
    ("0 0 9 LW * ?", "GMT+8", 12, 204_724_800),
    ("0 0 9 15W * ?", "GMT+8", 12, 189_000_000),
    ("0 0 9 1W * ?", "GMT+8", 12, 175_003_200),
    ("0 0 9 31W * ?", "GMT+8", 7, 105_087_600),
    ("0 0 9 ? * L", "GMT+8", 52, 811_137_600),
    ("0 0 9 ? * MON-FRI/2", "GMT+8", 262, 4_145_637_600),
    ("0 0 9 ? * MON/2", "GMT+8", 52, 820_123_200),
    ("0 0 9 ? * 2-6/2", "GMT+8", 157, 2_487_416_400),
    ("0 0 9 ? * */2", "GMT+8", 209, 3_284_989_200),
    ("0 0 9 ? * 1", "GMT+8", 52, 815_630_400),
    ("0 0 9 ? * 2-6", "GMT+8", 262, 4_145_637_600),
    ("0 0 9 ? * 6-2", "GMT+8", 209, 3_285_075_600),
    ("0 0 9 ? * 6#3", "GMT+8", 12, 192_196_800),
    ("0 0 9 ? * 6L", "GMT+8", 12, 202_478_400),
    ("0 0 9 ? * 1,7 *", "GMT+8", 104, 1_626_768_000),
    ("0 0 9 * * ? 2027", "GMT+8", 184, 1_455_292_800),
    ("0 0 9 ? * 2 2028-2030", "GMT+8", 26, 614_484_000),
    ("0 0 9 1 * ? */3", "GMT+8", 6, 39_852_000),
    ("0 0 9 1 * ? 2025/2", "GMT+8", 6, 39_852_000),
    ("0 0 9 * * ?", "GMT+08:00", 366, 5_772_405_600),
    ("0 0 9 * * ?", "GMT+0800", 366, 5_772_405_600),
    ("0 0 9 * * ?", "GMT-3:30", 366, 5_787_558_000),
    ("0 0 9 * * ?", "GMT-330", 366, 5_787_558_000),
    ("0 0 9 * * ?", "Etc/GMT+8", 366, 5_793_487_200),
    ("0 0 9 L-2 * ?", "America/New_York", 12, 203_616_000),
];

#[test]
fn year_of_firings_matches_quartz_in_both_directions() {
    let (start, end) = (
        parse_time("2027-07-01T00:00Z"),
        parse_time("2028-07-01T00:00Z"),
    );
    for &(expression, zone, expected_count, expected_sum) in QUARTZ_FIRINGS {
        let schedule = parse_schedule(expression, zone).unwrap();
        let times = std::iter::successors(schedule.get_next_time(start), |time| {
            schedule.get_next_time(*time)
        });
        let times = Vec::from_iter(times.take_while(|time| *time < end));
        let sum = times.iter().map(|time| (time - start) / 1000).sum();
        assert_eq!(
            (times.len(), sum),
            (expected_count, expected_sum),
            "{expression} in {zone}"
        );
        for &[previous, next] in times.array_windows() {
            let find_latest = |now| schedule.get_due_time(start, now, Missed::Latest);
            assert_eq!(find_latest(next - 1), Some(previous), "{expression}");
            assert_eq!(find_latest(next), Some(next), "{expression}");
        }
    }
}

/// Quartz 2.5.2 does not return for `L-29` in February.
#[test]
fn last_day_offset_skips_months_that_are_too_short() {
    let times = [
        "2027-01-02T09:00Z",
        "2027-03-02T09:00Z",
        "2027-04-01T09:00Z",
    ];
    assert_fires("0 0 9 L-29 * ?", "UTC", "2027-01-01T00:00Z", &times);
    let times = ["2028-02-01T09:00Z", "2032-02-01T09:00Z"];
    assert_fires("0 0 9 L-28 FEB ?", "UTC", "2027-01-01T00:00Z", &times);
}

#[test]
fn warning_gives_the_reading_and_next_firings_only_if_dialects_differ() {
    let build_warning = |expression| {
        let schedule = parse_schedule(expression, "GMT+8").unwrap();
        schedule.build_warning(parse_time("2027-01-01T12:00Z"))
    };
    for (expression, reading, next_firing) in [
        (
            "0 0 9 ? * 2-4",
            "as MON,TUE,WED.",
            "Mon 2027-01-04 09:00:00+08:00, Tue",
        ),
        ("0 0 9 ? * 6L", "as FRIL.", "Fri 2027-01-29"),
        ("0 0 9 ? * MON-WED/2", "as MON,TUE,WED.", "Mon 2027-01-04"),
        ("0 0 9 1 JAN-JUN/2 ?", "as Spring does", "Mon 2027-03-01"),
    ] {
        let warning = build_warning(expression).unwrap();
        let firings = format!("next firings are {next_firing}");
        assert!(
            warning.contains(reading) && warning.contains(&firings),
            "{warning}"
        );
    }
    assert!(
        build_warning("0 0 9 * * ? 2020")
            .unwrap()
            .contains("no firing left")
    );
    for expression in [
        "0 0 9 ? * FRI#3",
        "0 0 22-2 L-2 NOV-FEB ? 2028",
        "0 9 * * 1",
    ] {
        assert_eq!(build_warning(expression), None, "{expression}");
    }
}

#[test]
fn invalid_offset_is_rejected() {
    for zone in ["", "GMT+", "GMT+19", "GMT+8:60", "GMT+-8", "GMT8", "GMT+八"] {
        assert!(parse_schedule("0 9 * * *", zone).is_err(), "{zone}");
    }
}

/// Quartz would fire on every day of the range, in every week.
#[test]
fn weekday_range_with_week_suffix_is_rejected() {
    for expression in [
        "0 0 9 ? * 2-4#2",
        "0 0 9 ? * 2-4L",
        "0 0 9 ? * SUN,MON-WED#2",
    ] {
        let error = parse_schedule(expression, "UTC").unwrap_err().to_string();
        assert!(error.contains("MON#2,TUE#2"), "{error}");
    }
    let times = [
        "2027-01-11T09:00Z",
        "2027-01-12T09:00Z",
        "2027-02-08T09:00Z",
    ];
    assert_fires("0 0 9 ? * MON#2,TUE#2", "UTC", "2027-01-01T00:00Z", &times);
}
