//! The metadata tables, and the privileges that a node needs.

use nacos_partition_tests::{Server, ServerKind, get_service_address};
use url::Url;

use crate::migrations::tools::{TABLES, run_command};
use crate::support::*;

on_every_database!(
    concurrent_nodes_create_tables_once,
    newer_format_or_step_is_refused
);
nacos_partition_tests::on_databases!([postgres]:
    transactional_job_runs_with_column_privileges,
    delete_job_without_update_privilege_is_refused,
);
on_servers!(
    current_tables_need_no_ddl_privilege,
    job_with_missing_privilege_is_refused_at_startup,
    dropped_table_without_ddl_privilege_is_reported_until_migrate_runs,
);

async fn concurrent_nodes_create_tables_once(db: Db) {
    create_orders(&db, 1..=50).await;
    let job = Job::new(&db, "archive");
    job.start_cluster(6).await[0].finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=50));
    assert_eq!(
        db.query_ints("SELECT version FROM nacos_partition_version")
            .await,
        [2]
    );
}

async fn newer_format_or_step_is_refused(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "archive");
    job.drain().await;
    db.exec("UPDATE nacos_partition_version SET step = 999")
        .await;
    assert_contains_all(&job.get_startup_error().await, &["step 999", "upgrade"]);
    db.exec("UPDATE nacos_partition_version SET version = 99")
        .await;
    assert_contains_all(&job.get_startup_error().await, &["format 99", "upgrade"]);
    assert_eq!(
        db.query_ints("SELECT version FROM nacos_partition_version")
            .await,
        [99]
    );
}

/// An account that may read `orders`, and has no other privilege until it is granted one.
pub struct Account<'a> {
    db: &'a Db,
    url: Url,
    _pooler: Option<Server>,
}

impl<'a> Account<'a> {
    pub async fn create(db: &'a Db) -> Self {
        let mut url = Url::parse(db.get_url()).unwrap();
        let name = format!("user_{:08x}", fastrand::u32(..));
        url.set_username(&name).unwrap();
        url.set_password(Some("limited")).unwrap();
        db.exec(&match db.get_dialect() {
            Dialect::Postgres => format!(
                "CREATE USER {name} PASSWORD 'limited'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
            ),
            _ => format!("CREATE USER {name} IDENTIFIED BY 'limited'"),
        })
        .await;
        db.exec(&format!("GRANT SELECT ON orders TO {name}")).await;
        // The shared pooler does not know this account, so it needs a private one.
        let mut _pooler = None;
        if db.is_pooled() {
            let mut direct = Url::parse(&get_service_address("TEST_POSTGRES_URL")).unwrap();
            direct.set_username(&name).unwrap();
            direct.set_password(url.password()).unwrap();
            direct.set_path(url.path());
            let pooler = Server::start_with(ServerKind::PgBouncer, &[direct.as_str()]).await;
            url = _pooler.insert(pooler).get_url().parse().unwrap();
        }
        Self { db, url, _pooler }
    }

    pub async fn grant_tables(&self, tables: impl IntoIterator<Item = &'static &'static str>) {
        for table in tables {
            let name = self.url.username();
            self.db
                .exec(&format!(
                    "GRANT SELECT, INSERT, UPDATE, DELETE ON nacos_partition_{table} TO {name}"
                ))
                .await;
        }
    }

    pub fn get_name(&self) -> &str {
        self.url.username()
    }

    pub fn create_job(&self, name: &'static str) -> Job {
        Job::new(self.db, name).with_url(self.url.as_str())
    }

    pub async fn remove(self) {
        let name = self.url.username();
        if self.db.get_dialect() == Dialect::Postgres {
            self.db.exec(&format!("DROP OWNED BY {name}")).await;
        }
        self.db.exec(&format!("DROP USER {name}")).await;
    }
}

async fn current_tables_need_no_ddl_privilege(db: Db) {
    create_empty_orders(&db).await;
    let account = Account::create(&db).await;
    let job = account.create_job("archive");
    assert_contains_all(
        &job.get_startup_error().await,
        &["nacos-partition schema", "grant"],
    );

    // Both servers refuse this account even a CREATE TABLE IF NOT EXISTS.
    Job::new(&db, "settle").drain().await;
    account.grant_tables(&TABLES).await;
    insert_orders(&db, 1..=10).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
    account.remove().await;
}

async fn job_with_missing_privilege_is_refused_at_startup(db: Db) {
    create_empty_orders(&db).await;
    Job::new(&db, "archive").drain().await;
    let account = Account::create(&db).await;
    account.grant_tables(&TABLES).await;
    assert_contains_all(
        &account.create_job("settle").get_startup_error().await,
        &["`set`", "denied"],
    );
    assert_contains_all(
        &account.create_job("purge").get_startup_error().await,
        &["`delete`", "denied"],
    );
    account.remove().await;
}

async fn transactional_job_runs_with_column_privileges(db: Db) {
    create_empty_orders(&db).await;
    Job::new(&db, "archive").drain().await;
    let account = Account::create(&db).await;
    account.grant_tables(&TABLES).await;
    let name = account.get_name();
    db.exec(&format!(
        "REVOKE SELECT ON orders FROM {name}; GRANT INSERT ON effects TO {name};
         GRANT SELECT (id, status, amount, account), UPDATE (status) ON orders TO {name}"
    ))
    .await;
    insert_orders(&db, 1..=3).await;
    let job = crate::transactions::build_set_job(&db);
    job.with_url(account.url.as_str()).drain().await;
    assert_eq!(select_effects(&db).await, [1, 2, 3]);
    account.remove().await;
}

async fn delete_job_without_update_privilege_is_refused(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "delete_all");
    job.drain().await;
    let account = Account::create(&db).await;
    account.grant_tables(&TABLES).await;
    let name = account.get_name();
    db.exec(&format!(
        "REVOKE ALL ON orders FROM {name}; GRANT SELECT, DELETE ON orders TO {name}"
    ))
    .await;
    let error = job.with_url(account.url.as_str()).get_startup_error().await;
    assert_contains_all(&error, &["the UPDATE privilege"]);
    account.remove().await;
}

async fn dropped_table_without_ddl_privilege_is_reported_until_migrate_runs(db: Db) {
    create_empty_orders(&db).await;
    run_command(&db, &["migrate"]).await;
    let account = Account::create(&db).await;
    account.grant_tables(&TABLES).await;
    let (job, logs) = (account.create_job("archive"), Logs::capture(Level::WARN));
    let node = job.start().await;
    db.exec("DROP TABLE nacos_partition_failures").await;
    let expected = [
        "missing: nacos_partition_failures",
        "`nacos-partition migrate`",
    ];
    logs.wait_for_line(&expected).await;
    assert_contains_all(&job.get_startup_error().await, &expected);

    run_command(&db, &["migrate"]).await;
    account.grant_tables(&TABLES).await;
    insert_orders(&db, 1..=3).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
    account.remove().await;
}
