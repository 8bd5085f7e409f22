//! The comparisons, with their table sizes and targets.

use std::time::Duration;

use nacos_partition_tests::Dialect::{self, MySql, Postgres, Sqlite};

use crate::report::Target::{self, AtLeast, AtMost};
use crate::shards;
use crate::table::{Table, TableShape};
use crate::trial::{BenchmarkVariant, Metric, Trial};
use crate::worker::{Job, Method, Peer};

/// One line of the results. A scenario is the comparisons that share its name.
#[derive(Clone, Copy)]
pub struct Comparison {
    pub scenario: &'static str,
    pub metric: Metric,
    pub subject: Trial,
    pub against: Option<Trial>,
    /// Applies to the ratio, or to the value of `subject` if `against` is `None`.
    pub target: Option<Target>,
}

pub fn measure_metric(scenario: &'static str, metric: Metric, subject: Trial) -> Comparison {
    Comparison {
        scenario,
        metric,
        subject,
        against: None,
        target: None,
    }
}

pub fn compare_rates(scenario: &'static str, subject: Trial, against: Trial) -> Comparison {
    measure_metric(scenario, Metric::Rate, subject).with_baseline(against)
}

impl Comparison {
    pub fn with_baseline(self, other: Trial) -> Self {
        Self {
            against: Some(other),
            ..self
        }
    }

    pub fn with_target(self, target: Target) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }
}

impl Trial {
    pub fn with_variant(self, variant: BenchmarkVariant) -> Self {
        Self { variant, ..self }
    }

    pub fn with_process_count(self, processes: usize) -> Self {
        Self { processes, ..self }
    }
}

pub fn build_trial(name: &'static str, method: Method, table: Table) -> Trial {
    Trial {
        name,
        method,
        table,
        processes: 3,
        variant: BenchmarkVariant::None,
    }
}

pub fn build_library_trial(name: &'static str, job: Job, table: Table) -> Trial {
    build_trial(name, Method::Library(job), table)
}

pub fn build_skip_locked_trial(name: &'static str, table: Table) -> Trial {
    build_trial(
        name,
        Method::SkipLocked {
            batch: 1000,
            connections: 1,
            inserts_payouts: false,
        },
        table,
    )
}

/// Builds the comparisons, in groups. The trials of a group run in turn, and a trial that several
/// comparisons share runs once per turn.
pub fn build_comparison_groups(scale: f64) -> Vec<Vec<Comparison>> {
    let scaled = |count: i64, minimum: i64| ((count as f64 * scale) as i64).max(minimum);
    let build_postgres_table = |rows, shape| Table::new_scaled(rows, scale, shape);
    let build_table = |dialect: Dialect, rows, shape| Table {
        dialect,
        ..build_postgres_table(rows, shape)
    };
    let build_plain_table = |rows| build_postgres_table(rows, TableShape::Plain);
    let (million, ten_million) = (build_plain_table(1_000_000), build_plain_table(10_000_000));
    let inserted = build_postgres_table(1_500_000, TableShape::Inserted);
    let noop = build_library_trial("No-op handler", Job::Noop, million);
    let two_million = build_plain_table(2_000_000);
    let reference_trial = build_library_trial("No-op handler", Job::Noop, two_million);
    let queue = |name, peer, rows| {
        build_trial(
            name,
            Method::Peer(peer),
            build_postgres_table(rows, TableShape::Queued(peer)),
        )
    };

    let graphile = queue("graphile_worker", Peer::Graphile, 400_000);

    let drain = [
        ("PostgreSQL", Postgres),
        ("MariaDB or MySQL", MySql),
        ("SQLite", Sqlite),
    ]
    .map(|(name, dialect)| {
        build_library_trial(
            name,
            Job::Noop,
            build_table(dialect, 200_000, TableShape::Plain),
        )
    })
    .map(|trial| measure_metric("drain", Metric::Rate, trial));

    let update =
        build_trial("One bare UPDATE", Method::BareUpdate, two_million).with_process_count(2);
    let peers = vec![
        compare_rates("queues", reference_trial, graphile).with_target(AtLeast(4.0)),
        compare_rates(
            "queues",
            reference_trial,
            queue("River", Peer::River, 100_000),
        ),
        compare_rates(
            "queues",
            reference_trial,
            queue("apalis-postgres", Peer::Apalis, 200_000),
        ),
        compare_rates(
            "skip-locked",
            reference_trial,
            build_skip_locked_trial("SKIP LOCKED, 1,000 rows", two_million),
        )
        .with_target(AtLeast(1.6)),
        compare_rates(
            "per-row",
            reference_trial,
            build_trial(
                "A Redis lock per row",
                Method::RedisLock,
                build_plain_table(50_000),
            ),
        )
        .with_target(AtLeast(25.0)),
        compare_rates(
            "per-row",
            reference_trial,
            build_trial(
                "A Nacos query per row",
                Method::NacosQuery,
                build_plain_table(50_000),
            ),
        )
        .with_target(AtLeast(25.0)),
        compare_rates("bare-update", reference_trial, update).with_target(AtLeast(0.85)),
        compare_rates(
            "metrics",
            build_library_trial("With [admin] listen", Job::Noop, two_million)
                .with_variant(BenchmarkVariant::Admin),
            reference_trial,
        )
        .with_target(AtLeast(0.97)),
    ];

    let table = build_table(MySql, 400_000, TableShape::Plain);
    let mysql = compare_rates(
        "mysql",
        build_library_trial("MariaDB or MySQL", Job::Noop, table),
        build_skip_locked_trial("SKIP LOCKED, 1,000 rows", table),
    );
    let table = build_table(Sqlite, 1_500_000, TableShape::Plain);
    let sqlite = compare_rates(
        "sqlite",
        build_library_trial("SQLite", Job::Noop, table),
        build_trial("One bare UPDATE", Method::BareUpdate, table).with_process_count(1),
    );

    let mode = |name, job| {
        build_library_trial(name, job, inserted).with_variant(BenchmarkVariant::HandlerClock)
    };
    let set = mode("A set job", Job::Noop);
    let failing = build_library_trial(
        "100,000 rows waiting to retry",
        Job::Failing,
        build_postgres_table(1_500_000, TableShape::AfterFailures),
    );
    let modes = vec![
        compare_rates("modes", mode("A once-job", Job::Once), set).with_target(AtLeast(1.0)),
        compare_rates("modes", mode("A round", Job::Rounds), set).with_target(AtLeast(1.0)),
        compare_rates(
            "retries",
            failing.with_variant(BenchmarkVariant::HandlerClock),
            set,
        ),
    ];

    let transactions = [
        (
            ("transactions", 1.5),
            "One insert a row",
            Job::Pay,
            "SKIP LOCKED, 1 row",
            1,
            8,
            build_plain_table(25_000),
        ),
        (
            ("batch-transactions", 1.0),
            "One insert a batch of 100",
            Job::PayBatch,
            "SKIP LOCKED, 100 rows",
            100,
            1,
            million,
        ),
    ]
    .map(
        |((scenario, target), name, job, other, batch, connections, table)| {
            let other = build_trial(
                other,
                Method::SkipLocked {
                    batch,
                    connections,
                    inserts_payouts: true,
                },
                table,
            );
            compare_rates(scenario, build_library_trial(name, job, table), other)
                .with_target(AtLeast(target))
        },
    );

    let sleeping = |scenario, name, job, table| {
        compare_rates(
            scenario,
            build_library_trial(name, job, table),
            build_trial("The sleeps alone", Method::Sleeps(job), table),
        )
    };
    let uneven = sleeping(
        "slow-handler",
        "10 ms, 1% at 1 s",
        Job::Uneven,
        build_plain_table(30_000),
    );
    let ordered = sleeping(
        "ordered",
        "1,000 groups, 10 ms",
        Job::Ordered,
        build_plain_table(15_000),
    );

    let runs = sleeping(
        "ordered-runs",
        "100 groups in long runs, 10 ms",
        Job::Ordered,
        build_postgres_table(20_000, TableShape::LongRuns),
    );

    let history = |name, analyzed| {
        build_library_trial(
            name,
            Job::Noop,
            build_postgres_table(1_000_000, TableShape::AfterHistory { analyzed }),
        )
    };
    let stale = compare_rates(
        "stale-statistics",
        history("Stale statistics", false),
        history("Fresh statistics", true),
    );

    let long = build_library_trial("A backlog of 10 million", Job::Noop, ten_million);
    let wide = build_library_trial(
        "100 KB rows, 10 ms handler",
        Job::Steady,
        build_postgres_table(8_000, TableShape::Wide),
    );
    let sparse = build_postgres_table(6_000_000, TableShape::Sparse);
    let uuids = [
        ("UUID v4 keys", TableShape::UuidV4Keys),
        ("UUID v7 keys", TableShape::UuidV7Keys),
    ]
    .map(|(name, shape)| {
        let table = build_postgres_table(500_000, shape);
        let baseline = build_trial("SKIP LOCKED, 1,000 rows", Method::SkipLockedUuids, table);
        compare_rates(
            "uuid",
            build_library_trial(name, Job::Uuid, table),
            baseline,
        )
        .with_target(AtLeast(1.3))
    });
    let shapes = vec![
        measure_metric("backlog", Metric::TimePerRow, long)
            .with_baseline(noop)
            .with_target(AtMost(1.2)),
        measure_metric("memory", Metric::Memory, long).with_target(AtMost(40.0)),
        measure_metric("wide-rows", Metric::Memory, wide).with_target(AtMost(256.0)),
        compare_rates(
            "snowflake",
            build_library_trial(
                "Snowflake keys",
                Job::Noop,
                build_postgres_table(1_000_000, TableShape::SnowflakeKeys),
            ),
            noop,
        ),
        compare_rates(
            "snapshot",
            build_library_trial("A long-open snapshot", Job::Noop, million)
                .with_variant(BenchmarkVariant::Snapshot),
            noop,
        ),
        compare_rates(
            "plain-fn",
            build_library_trial("A plain fn", Job::Plain, million),
            noop,
        ),
        compare_rates(
            "batch",
            build_library_trial("A batch handler", Job::Batch, million),
            noop,
        ),
    ];
    let sparse = compare_rates(
        "sparse",
        build_library_trial("1 row in 20 pending", Job::Noop, sparse),
        build_skip_locked_trial("SKIP LOCKED, 1,000 rows", sparse),
    );

    let window = BenchmarkVariant::Idle(Duration::from_millis(scaled(30_000, 1000) as u64));
    let idle = [
        ("No index on the filter", Job::Unindexed),
        ("A once-job", Job::Once),
    ]
    .map(|(name, job)| build_library_trial(name, job, ten_million).with_variant(window))
    .map(|trial| {
        [
            measure_metric("idle", Metric::DatabaseLoad, trial).with_target(AtMost(3.0)),
            measure_metric("idle", Metric::FirstPass, trial),
        ]
    });

    let single_inserts = |rows, notify| BenchmarkVariant::SingleInserts {
        rows: scaled(rows, 5),
        notify,
    };
    let finished = build_postgres_table(100_000, TableShape::Finished);
    let polling = build_library_trial("By polling", Job::Noop, finished)
        .with_variant(single_inserts(25, false));
    let notified = build_library_trial("With notify", Job::Noop, finished)
        .with_variant(single_inserts(60, true));
    let listening =
        queue("graphile_worker", Peer::GraphileUnbatched, 100).with_variant(notified.variant);
    let latency = vec![
        measure_metric("pick-up", Metric::Latency, polling).with_target(AtMost(100.0)),
        measure_metric("wake-up", Metric::Latency, notified)
            .with_baseline(listening)
            .with_target(AtMost(1.0)),
    ];

    let fifty_jobs = build_library_trial(
        "50 jobs in one node",
        Job::FiftyTables,
        build_postgres_table(1_500_000, TableShape::FiftyTables),
    )
    .with_process_count(1);
    let jobs = vec![
        compare_rates(
            "many-jobs",
            fifty_jobs,
            build_library_trial("1 job in one node", Job::Noop, inserted).with_process_count(1),
        ),
        measure_metric("many-jobs", Metric::Memory, fifty_jobs).with_target(AtMost(64.0)),
    ];

    let proxied = |name, delay| {
        build_library_trial(name, Job::Noop, million)
            .with_variant(BenchmarkVariant::Proxy(Duration::from_millis(delay)))
    };
    let delay = compare_rates(
        "delay",
        proxied("1 ms each way", 1),
        proxied("The proxy without delay", 0),
    );

    let row_jobs = [Job::Noop, Job::NoopUnchecked];
    let key_jobs = [Job::BareKey, Job::BareKeyUnchecked];
    let mysql_table = build_table(MySql, 400_000, TableShape::Plain);
    let changed_rows = [
        ("A row type, PostgreSQL", row_jobs, two_million),
        ("A bare key, PostgreSQL", key_jobs, two_million),
        ("A row type, MariaDB or MySQL", row_jobs, mysql_table),
        ("A bare key, MariaDB or MySQL", key_jobs, mysql_table),
    ]
    .map(|(name, [checked, unchecked], table)| {
        compare_rates(
            "changed-rows",
            build_library_trial(name, checked, table),
            build_library_trial("repeat_if_changed = false", unchecked, table),
        )
        .with_target(AtLeast(0.95))
    });

    let takeover = build_library_trial("A node killed during long calls", Job::LongCalls, finished)
        .with_variant(BenchmarkVariant::Takeover);
    let small_table = Table {
        dialect: Postgres,
        rows: 100,
        shape: TableShape::Inserted,
    };
    let chain = build_library_trial("From the parent's end", Job::Chain, small_table)
        .with_variant(BenchmarkVariant::DependentRounds(scaled(10, 2)));

    vec![
        drain.into(),
        peers,
        vec![mysql.with_target(AtLeast(2.5))],
        modes,
        crate::ledger::build_rate_comparisons(inserted, graphile),
        crate::ledger::build_storage_comparisons(ten_million.rows),
        transactions.into(),
        vec![uneven.with_target(AtLeast(0.95))],
        vec![ordered.with_target(AtLeast(0.8))],
        vec![runs],
        vec![stale.with_target(AtLeast(0.9))],
        crate::nodes::build_drain_comparisons(scale),
        crate::nodes::build_idle_comparisons(scale),
        crate::balance::build_comparisons(scale),
        latency,
        shapes,
        idle.concat(),
        vec![sqlite],
        uuids.into(),
        vec![sparse.with_target(AtLeast(1.3))],
        jobs,
        vec![delay.with_target(AtLeast(0.95))],
        changed_rows.into(),
        vec![measure_metric("takeover", Metric::Latency, takeover).with_target(AtMost(5000.0))],
        vec![measure_metric("dependent-round", Metric::Latency, chain).with_target(AtMost(1000.0))],
        crate::composite_keys::build_comparisons(scale),
        shards::build_drain_comparisons(scale),
        shards::build_idle_comparisons(scale),
        crate::due_times::build_comparisons(scale),
        crate::fairness::build_comparisons(scaled(1_000_000, 20_000)),
        crate::throttle::build_comparisons(scale),
        crate::steady_state::build_comparisons(scale),
    ]
}
