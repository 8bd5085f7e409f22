//! Describes the server of the application's pool, for messages and metric labels.

use crate::config::PoolOptions;

/// A URL without a password. `None` if the options are not those of an enabled driver.
///
/// sqlx's `to_url_lossy` panics on an IPv6 address and on an in-memory database.
pub(crate) fn describe_pool_options(options: &PoolOptions) -> Option<String> {
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    macro_rules! describe_server {
        ($scheme:literal, $options:ident) => {{
            let socket = $options.get_socket().map(|path| path.display().to_string());
            let host = socket.unwrap_or($options.get_host().into());
            let (user, port) = ($options.get_username(), $options.get_port());
            let database = $options.get_database().unwrap_or_default();
            format!("{}://{user}@{host}:{port}/{database}", $scheme)
        }};
    }
    #[cfg(feature = "postgres")]
    if let Some(options) = options.downcast_ref::<sqlx::postgres::PgConnectOptions>() {
        return Some(describe_server!("postgres", options));
    }
    #[cfg(feature = "mysql")]
    if let Some(options) = options.downcast_ref::<sqlx::mysql::MySqlConnectOptions>() {
        return Some(describe_server!("mysql", options));
    }
    #[cfg(feature = "sqlite")]
    if let Some(options) = options.downcast_ref::<sqlx::sqlite::SqliteConnectOptions>() {
        return Some(format!("sqlite://{}", options.get_filename().display()));
    }
    None
}
