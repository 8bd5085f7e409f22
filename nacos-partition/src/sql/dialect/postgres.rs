//! SQL that only PostgreSQL has. Settings are `LOCAL`, so that none leaks through a pooler.

use std::fmt::Write;
use std::time::Duration;

use super::SqlDialect::Postgres;
use super::TransactionLimits;
use super::literals::quote_tag;
use super::values::format_postgres_time;
use crate::model::{Key, KeyKind, NodeId};
use crate::sql::lexer::split_qualified_name;
use crate::sql::{Script, Sql, sql};

/// The arguments of [`build_limit_expressions`].
pub(crate) fn build_limit_values(limits: TransactionLimits) -> [Sql; 3] {
    let statement_timeout = limits.statement_timeout.map(quote_timeout);
    [
        build_node_tag(limits.node),
        quote_timeout(limits.idle_timeout),
        statement_timeout.unwrap_or("NULL".into()),
    ]
}

/// Expressions that apply [`TransactionLimits`] to the rest of the transaction. NULL is the default.
pub(crate) fn build_limit_expressions([tag, idle, statement]: &[Sql; 3]) -> [Sql; 4] {
    let [send_limit, idle_limit] = build_idle_expressions(idle);
    [
        sql!("set_config('application_name', {tag}, true)", tag),
        send_limit,
        idle_limit,
        build_timeout_cap("statement_timeout", statement),
    ]
}

fn build_idle_expressions(timeout: &Sql) -> [Sql; 2] {
    [
        sql!("set_config('tcp_user_timeout', {timeout}, true)", timeout),
        build_timeout_cap("idle_in_transaction_session_timeout", timeout),
    ]
}

/// Begins a transaction, and leaves `lock_timeout` as the role has it.
pub(crate) fn build_begin(limits: Option<TransactionLimits>) -> Script {
    let mut script = Script::from("BEGIN ISOLATION LEVEL READ COMMITTED");
    if let Some(limits) = limits {
        let settings = Sql::join(build_limit_expressions(&build_limit_values(limits)), ", ");
        script.push(sql!("SELECT {settings}", settings));
    }
    script
}

pub(crate) fn build_lock_timeout(timeout: Duration) -> Sql {
    let millis = timeout.as_millis().max(1);
    sql!("SET LOCAL lock_timeout = {millis}", millis)
}

/// An expression that raises an error containing `message` if `is_violated` is true.
pub(crate) fn build_assertion(is_violated: &Sql, message: &str) -> Sql {
    let message = Postgres.quote_text(message);
    sql!(
        "CAST(CASE WHEN {is_violated} THEN {message} END AS int)",
        is_violated,
        message
    )
}

/// An array literal, which takes its type from its context.
pub(crate) fn quote_array<'a>(kind: &KeyKind, keys: impl IntoIterator<Item = &'a Key>) -> Sql {
    let mut elements = String::new();
    for key in keys {
        match key {
            Key::Int(integer) if kind.is_integer() => write!(elements, ",{}", *integer as i64),
            Key::Int(_) | Key::Uuid(_) | Key::Composite(_) => write!(elements, ",{key}"),
            Key::Text(text) if matches!(kind, KeyKind::Time(_)) => {
                write!(elements, ",{}", format_postgres_time(text))
            }
            Key::Bytes(_) => write!(elements, r",\\x{key}"),
            Key::Text(text) => {
                let text = text.replace('\\', r"\\").replace('"', "\\\"");
                write!(elements, ",\"{text}\"")
            }
        }
        .expect("writing to a string cannot fail");
    }
    Postgres.quote_text(&format!("{{{}}}", elements.get(1..).unwrap_or_default()))
}

/// A trigger that sends `job` on `channel` after each statement that may have created work.
pub(crate) fn build_wake_trigger(channel: &'static str, table: &str, job: &str) -> Sql {
    let table = Postgres.quote_path(&fold_case(table, &split_qualified_name(table)));
    let trigger = Postgres.quote_identifier(&format!("wake_{job}"));
    sql!(
        "CREATE OR REPLACE FUNCTION nacos_partition_wake() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN PERFORM pg_notify('{channel}', TG_ARGV[0]); RETURN NULL; END $$;
DROP TRIGGER IF EXISTS {trigger} ON {table};
CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE ON {table}
  FOR EACH STATEMENT EXECUTE FUNCTION nacos_partition_wake({job});
",
        channel,
        trigger,
        table,
        job = Postgres.quote_text(job)
    )
}

/// A statement that sets the timeout `name`, unless it is already stricter.
pub(crate) fn build_timeout_select(name: &'static str, timeout: Duration) -> Sql {
    let cap = build_timeout_cap(name, &quote_timeout(timeout));
    sql!("SELECT {cap}", cap)
}

/// Ends the transaction of a client that sends or receives nothing for `timeout`.
pub(super) fn build_idle_timeout_select(timeout: Duration) -> Sql {
    let [send, idle] = build_idle_expressions(&quote_timeout(timeout));
    sql!("SELECT {send}, {idle}", send, idle)
}

fn build_timeout_cap(name: &'static str, value: &Sql) -> Sql {
    sql!(
        "CASE WHEN current_setting('{name}')::interval BETWEEN '1ms' AND {value}::text::interval \
         THEN '' ELSE set_config('{name}', {value}, true) END",
        name,
        value
    )
}

fn quote_timeout(timeout: Duration) -> Sql {
    let millis = timeout.as_millis().min(i32::MAX as u128);
    sql!("'{millis}ms'", millis)
}

/// The `application_name` that shows which node a session belongs to.
pub(super) fn build_node_tag(node: NodeId) -> Sql {
    quote_tag(&node.0.to_be_bytes(), "")
}

/// The `parts` of `name` as psql would read them: in lower case, unless they were quoted.
pub(super) fn fold_case(name: &str, parts: &[String]) -> Vec<String> {
    let fold_part = |part: &String| match name.contains(Postgres.quote_identifier(part).as_str()) {
        true => part.clone(),
        false => part.to_ascii_lowercase(),
    };
    parts.iter().map(fold_part).collect()
}
