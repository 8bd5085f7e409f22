use serde_json::json;

use crate::config::{Config, ConfigItem, Layer};
use crate::model::{JobOptions, JobSpec, ParsedSchedule, SettingSource};

fn build_scheduled_job() -> JobSpec {
    let spec = json!({
        "name": "accrue", "program": "shop", "table": "loans", "key": "id", "mode": "ledger",
        "scheduled": true, "repeat_if_changed": false,
    });
    serde_json::from_value(spec).unwrap()
}

fn parse_file(text: &str) -> Config {
    format!("database.url = 'sqlite:a'\n{text}")
        .parse()
        .unwrap()
}

fn build_options(item: &str, tuned: &[(&str, &str)]) -> Result<JobOptions, String> {
    let attribute = [("cron", "0 2 * * *"), ("timezone", "UTC"), ("rate", "1/s")];
    let layers = [
        Layer::from_values("accrue", SettingSource::Attribute, attribute).unwrap(),
        parse_file("[jobs.accrue]\nconcurrency = 3\nrate = ''").get_job_layer("accrue"),
        (ConfigItem::parse("a.toml", item.as_bytes()).unwrap()).get_job_layer("accrue"),
        Layer::from_values("accrue", SettingSource::Tune, tuned.iter().copied()).unwrap(),
    ];
    let options = Layer::merge_layers(&layers).build_options(&build_scheduled_job());
    options.map_err(|error| error.to_string())
}

#[test]
fn later_layer_wins_and_none_removes_a_limit() {
    let settings = build_options("", &[]).unwrap().settings;
    assert_eq!(
        (settings.concurrency, settings.rate.unwrap().per_second),
        (3, 1.0)
    );
    let item = "\u{feff}[jobs.accrue]\nconcurrency = 4\nrate = '2/s'";
    let settings = build_options(item, &[("rate", "None")]).unwrap().settings;
    assert_eq!((settings.concurrency, settings.rate), (4, None));
}

#[test]
fn schedule_replaces_either_kind_of_a_lower_layer() {
    let get_schedule = |item, tuned| build_options(item, tuned).map(|it| it.schedule.unwrap().0);
    let item = "jobs.accrue.every = '5s'";
    assert!(matches!(
        get_schedule(item, &[]),
        Ok(ParsedSchedule::Every { period: 5000 })
    ));
    assert!(matches!(
        get_schedule(item, &[("cron", "0 3 * * *")]),
        Ok(ParsedSchedule::Cron(..))
    ));
    assert!(matches!(
        get_schedule("", &[("every", "none")]),
        Ok(ParsedSchedule::OnRequest)
    ));
    let error = get_schedule("", &[("every", "1h"), ("cron", "0 3 * * *")]).unwrap_err();
    assert!(error.contains("a job has one schedule"), "{error}");
    let error = get_schedule("\njobs.accrue.timezone = 'Mars'", &[]).unwrap_err();
    assert!(
        error.starts_with("Nacos config item a.toml, line 2: `jobs.accrue.timezone`"),
        "{error}"
    );
}

#[test]
fn config_item_holds_no_sql_address_or_start_up_key() {
    for line in [
        "throttle.query = 'SELECT 1'",
        "throttle.replicas = 'mysql://replica/shop'",
        "database.url = 'sqlite:b'",
        "jobs.accrue.shards = 'loans_0'",
        "jobs.accrue.enabled = false",
        "node.weight = 2",
        "[[alerts]]\nkind = 'slack'",
    ] {
        let error = ConfigItem::parse("a.toml", line.as_bytes()).err().unwrap();
        assert!(
            error.to_string().contains("can be set only in Nacos.toml"),
            "{error}"
        );
    }
    for content in [
        &b"jobs.accrue.filter = '1 = 1'"[..],
        b"\xff",
        &[b' '; 65_537],
    ] {
        assert!(ConfigItem::parse("a.toml", content).is_err());
    }
}

#[test]
fn only_changed_start_up_keys_need_a_restart() {
    let startup =
        parse_file("node.lease = '4s'\njobs.accrue.enabled = true\njobs.accrue.rate = '1/s'");
    let edited = parse_file(
        "node.weight = 2\nnode.lease = '5s'\nadmin.token = 'a'\nthrottle.enabled = false",
    );
    let keys = Vec::from_iter(startup.list_restart_keys(&edited));
    assert_eq!(keys, ["admin.token", "jobs.accrue.enabled", "node.lease"]);
}

#[test]
fn config_item_overrides_only_the_throttle_limits_that_it_sets() {
    let file = parse_file(
        "[throttle]\nmax_replica_lag = '9s'\nmax_active_sessions = 7\nquery = 'SELECT 0'",
    );
    let item = ConfigItem::parse("a.toml", b"[throttle]\nmax_active_sessions = 50").unwrap();
    let throttle = item.override_throttle(&file);
    assert_eq!(
        (
            throttle.max_replica_lag.as_secs(),
            throttle.max_active_sessions
        ),
        (9, Some(50))
    );
    assert_eq!(throttle.query.as_deref(), Some("SELECT 0"));
    assert!(ConfigItem::parse("a.toml", b"throttle.enabled = 'maybe'").is_err());
}
