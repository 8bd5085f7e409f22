/// Defines a job whose handler is the test's `MockHandler`. Its table is `orders`, unless `in` names one.
macro_rules! job {
    ($name:ident($input:ty) $(, $($option:tt)+)?) => {
        job!($name($input) in "orders" $(, $($option)+)?);
    };
    ($name:ident($input:ty) in $table:tt $(, $($option:tt)+)?) => {
        #[partitioned_job(table = $table, key = "id" $(, $($option)+)?)]
        async fn $name(
            input: $input,
            State(mock): State<MockHandler>,
            context: JobContext,
        ) -> anyhow::Result<<$input as Input>::Reply> {
            mock.handle(input, context, None).await
        }
    };
}

/// Like `job!`, once for each type of connection. The handler first inserts its ids into `effects`.
macro_rules! transactional {
    ($jobs:ident = [$postgres:ident, $mysql:ident, $sqlite:ident]($input:ty) $(, $($option:tt)+)?) => {
        const $jobs: JobsByDialect = JobsByDialect([stringify!($postgres), stringify!($mysql), stringify!($sqlite)]);
        transactional!($postgres, Postgres, PgConnection, $input $(, $($option)+)?);
        transactional!($mysql, MySql, MySqlConnection, $input $(, $($option)+)?);
        transactional!($sqlite, Sqlite, SqliteConnection, $input $(, $($option)+)?);
    };
    ($name:ident, $driver:ident, $connection:ident, $input:ty $(, $($option:tt)+)?) => {
        #[partitioned_job(table = "orders", key = "id" $(, $($option)+)?)]
        async fn $name(
            input: $input,
            tx: &mut sqlx::$connection,
            context: JobContext,
            State(mock): State<MockHandler>,
        ) -> anyhow::Result<<$input as Input>::Reply> {
            mock.handle(input, context, Some(Tx::$driver(tx))).await
        }
    };
}

/// Like `on_every_database!`, for cases that need two writers at once, or accounts.
macro_rules! on_servers {
    ($($case:ident),+ $(,)?) => {
        nacos_partition_tests::on_databases!([postgres, pgbouncer, mysql]: $($case),+);
    };
}
