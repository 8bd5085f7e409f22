//! Signatures that `#[partitioned_job]` accepts, as a crate other than the library sees them.

// The generated code must pass in a crate with strict lints.
#![deny(warnings, future_incompatible, let_underscore, rust_2018_idioms)]
#![deny(trivial_casts, unreachable_pub, unused_qualifications, unused_results)]
#![deny(clippy::pedantic, clippy::nursery)]
#![deny(clippy::absolute_paths, clippy::shadow_unrelated, clippy::unwrap_used)]
#![allow(
    clippy::missing_const_for_fn,
    clippy::needless_pass_by_value,
    clippy::unnecessary_wraps,
    clippy::unused_async,
    reason = "these are about the empty handlers, not the generated code"
)]

use std::error::Error;
use std::io;
use std::sync::Arc;

use nacos_partition::__private::{Descriptor, Handler, inventory};
use nacos_partition::{JobContext, Key, Outcome, RoundSummary, State, partitioned_job};
use sqlx::mysql::types::MySqlTime;
use sqlx::types::Uuid;
use sqlx::{FromRow, MySqlConnection, PgConnection, SqliteConnection};

#[derive(FromRow)]
struct Order {
    id: i64,
}

#[derive(FromRow)]
struct OnlyPostgres(#[expect(dead_code)] Vec<String>);

type OnlyMySql = (u64, MySqlTime);

/// Declares each signature as a job, in a module whose test applies `$check` to every job's
/// handler.
macro_rules! signatures {
    ($property:ident, $check:expr, { $($handler:item)+ }) => {
        mod $property {
            #[allow(clippy::wildcard_imports)]
            use super::*;

            $(#[partitioned_job(table = "orders", key = "id")] $handler)+

            #[test]
            fn applies_to_each_signature() {
                let check: fn(&Handler) -> bool = $check;
                let jobs = find_jobs_in_module(module_path!());
                assert_eq!(jobs.len(), [$(stringify!($handler)),+].len());
                for job in jobs {
                    assert!(check(&(job.handler)()), "{}", job.name);
                }
            }
        }
    };
}

fn find_jobs_in_module(module: &str) -> Vec<&'static Descriptor> {
    inventory::iter::<Descriptor>()
        .filter(|job| job.module == module)
        .collect()
}

signatures!(
    from_row_type_is_single_row,
    |handler| !handler.takes_keys && !handler.takes_batch,
    {
        async fn derived(_: Order) {}
        async fn pattern(Order { id: _id }: Order) {}
        async fn tuple(_: (i64, String, Option<Vec<u8>>)) {}
        async fn tuple_of_one(_: (i64,)) {}
        async fn only_postgres(_: OnlyPostgres) {}
        async fn only_mysql(_: OnlyMySql) {}
        fn plain(_: Order) {}
    }
);

signatures!(
    vec_of_rows_is_batch,
    |handler| !handler.takes_keys && handler.takes_batch,
    {
        async fn derived(_: Vec<Order>) {}
        async fn tuple(_: Vec<(i64, String)>) {}
        async fn only_postgres(_: Vec<OnlyPostgres>) {}
        async fn only_mysql(_: Vec<OnlyMySql>) {}
        fn plain(_: Vec<Order>) {}
    }
);

signatures!(
    key_type_is_single_bare_key,
    |handler| handler.takes_keys && !handler.takes_batch,
    {
        async fn of_i8(_: i8) {}
        async fn of_i16(_: i16) {}
        async fn of_i32(_: i32) {}
        async fn of_i64(_: i64) {}
        async fn of_i128(_: i128) {}
        async fn of_isize(_: isize) {}
        async fn of_u8(_: u8) {}
        async fn of_u16(_: u16) {}
        async fn of_u32(_: u32) {}
        async fn of_u64(_: u64) {}
        async fn of_u128(_: u128) {}
        async fn of_usize(_: usize) {}
        async fn text(_: String) {}
        async fn uuid(_: Uuid) {}
        async fn any(_: Key) {}
        async fn bytes(_: Vec<u8>) {}
        fn plain(_: i64) {}
    }
);

signatures!(
    vec_of_keys_is_batch,
    |handler| handler.takes_keys && handler.takes_batch,
    {
        async fn signed(_: Vec<i64>) {}
        async fn unsigned(_: Vec<u32>) {}
        async fn text(_: Vec<String>) {}
        async fn uuid(_: Vec<Uuid>) {}
        async fn any(_: Vec<Key>) {}
        async fn bytes(_: Vec<Vec<u8>>) {}
        fn plain(_: Vec<i64>) {}
    }
);

signatures!(
    connection_is_accepted_at_any_position,
    |handler| handler.requirements.connection.is_some(),
    {
        async fn postgres(_: Order, _: &mut PgConnection, _: JobContext, _: State<u8>) {}
        async fn mysql(_: i64, _: State<u8>, _: &mut MySqlConnection, _: JobContext) {}
        async fn sqlite(_: Vec<Order>, _: JobContext, _: State<u8>, _: &mut SqliteConnection) {}
        async fn across_an_await(id: i64, tx: &mut PgConnection) -> sqlx::Result<()> {
            let query = sqlx::query("DELETE FROM carts WHERE id = $1").bind(id);
            query.execute(&mut *tx).await.map(drop)
        }
    }
);

signatures!(
    plain_fn_is_blocking,
    |handler| handler.is_blocking && handler.requirements.connection.is_none(),
    {
        fn state_first(_: Order, State(_): State<Arc<str>>, _: JobContext) {}
        fn context_first(_: i64, _: JobContext, _: State<u8>, _: State<sqlx::PgPool>) {}
        fn fallible(_: i64) -> Result<Outcome, Box<dyn Error>> {
            Ok(Outcome::Done)
        }
    }
);

signatures!(
    async_fn_accepts_each_return_type,
    |handler| !handler.is_blocking,
    {
        async fn outcome(_: i64) -> Outcome {
            Outcome::Done
        }
        async fn outcome_for_all(_: Vec<i64>) -> Outcome {
            Outcome::Done
        }
        async fn outcomes(_: Vec<i64>) -> Vec<Outcome> {
            Vec::new()
        }
        async fn with_anyhow(_: Vec<Order>) -> anyhow::Result<Vec<Outcome>> {
            Ok(Vec::new())
        }
        async fn with_io(_: i64) -> io::Result<Outcome> {
            Ok(Outcome::Done)
        }
        async fn with_box(_: i64) -> Result<(), Box<dyn Error>> {
            Ok(())
        }
        async fn with_send_box(_: i64) -> Result<(), Box<dyn Error + Send>> {
            Ok(())
        }
        async fn with_sync_box(_: i64) -> Result<(), Box<dyn Error + Send + Sync>> {
            Ok(())
        }
        async fn with_string(_: i64) -> Result<(), String> {
            Ok(())
        }
        async fn with_str(_: i64) -> Result<(), &'static str> {
            Ok(())
        }
    }
);

signatures!(
    generated_names_do_not_shadow_handler,
    |handler| handler.takes_keys,
    {
        async fn input(_: i64) {}
        async fn reader(_: i64) {}
        async fn replier(_: i64) {}
        async fn supplier0(_: i64, _: JobContext) {}
        fn supply(_: i64, _: JobContext) {}
        fn needs(_: i64) {}
    }
);

mod hooks {
    use super::{
        Error, JobContext, MySqlConnection, PgConnection, RoundSummary, State, partitioned_job,
    };

    async fn bare(_: RoundSummary) {}

    async fn full(
        _: RoundSummary,
        _: State<u8>,
        tx: &mut PgConnection,
        _: JobContext,
    ) -> anyhow::Result<()> {
        Ok(sqlx::query("SELECT 1").execute(tx).await.map(drop)?)
    }

    async fn closing(_: RoundSummary, _: &mut MySqlConnection) -> sqlx::Result<()> {
        Ok(())
    }

    fn plain(_: RoundSummary, _: JobContext, _: State<u8>) -> Result<(), Box<dyn Error>> {
        Ok(())
    }

    #[partitioned_job(table = "orders", key = "id", every = "1m", after_round = bare)]
    async fn a(_: i64) {}

    #[partitioned_job(table = "orders", key = "id", every = "1m", after_round = full)]
    async fn b(_: i64) {}

    #[partitioned_job(
        table = "orders",
        key = "id",
        every = "1m",
        after_round = "closing",
        delete
    )]
    async fn c(_: i64) {}

    #[partitioned_job(table = "orders", key = "id", after_round = plain, every = "1m", set = "n = 0")]
    fn d(_: i64) {}

    #[test]
    fn after_round_accepts_handler_arguments() {
        let mut jobs = super::find_jobs_in_module(module_path!());
        jobs.sort_by_key(|job| job.name);
        let hooks = jobs.iter().filter_map(|job| job.after_round);
        let takes_connection: Vec<_> = hooks
            .map(|hook| hook().requirements.connection.is_some())
            .collect();
        assert_eq!(takes_connection, [false, true, true, false]);
    }
}

#[no_implicit_prelude]
mod without_prelude {
    #[::nacos_partition::partitioned_job(table = "orders", key = "id", every = "1m", rate = "5/s")]
    async fn job(_: i64, _: ::nacos_partition::JobContext) {}
}

#[test]
fn generated_code_compiles_without_prelude() {
    assert_eq!(find_jobs_in_module("handlers::without_prelude").len(), 1);
}

/// Other attributes stay on the function.
#[partitioned_job(table = "orders", key = "id")]
#[tracing::instrument(skip_all)]
async fn within_limit(
    order: Order,
    State(limit): State<i64>,
    ctx: JobContext,
) -> anyhow::Result<()> {
    anyhow::ensure!(order.id <= limit, "{}", ctx.idempotency_key());
    Ok(())
}

#[partitioned_job(table = "orders", key = "id", batch_size = 5)]
fn park_all(keys: Vec<i64>) -> Vec<Outcome> {
    keys.iter().map(Outcome::park).collect()
}

#[tokio::test]
async fn handler_remains_callable_as_function() {
    let result = within_limit(Order { id: 2 }, State(1), JobContext::for_test("limit", 2)).await;
    assert!(result.is_err_and(|error| error.to_string() == "test:limit:2"));
    assert_eq!(park_all(vec![7]), [Outcome::Park("7".into())]);
}
