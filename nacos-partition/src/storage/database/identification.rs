//! The first statements on a server, which decide whether it may be used.

use std::collections::BTreeMap;

use super::server_identity::{ServerIdentity, check_product};
use crate::db::{Connector, DbConnection, DbResult, Driver, Row};
use crate::model::ErrorKind;
use crate::sql::SqlDialect;
use crate::sql::statements::metadata::server::{MYSQL_VARIABLES_QUERY, VERSION_QUERY};

/// Connects, and identifies the server. The inner error is the reason why it is refused.
pub(super) async fn connect_to_supported_server(
    connector: &Connector,
) -> DbResult<Result<(DbConnection, ServerIdentity), String>> {
    let connect = async {
        let mut conn = connector.connect().await?;
        match identify_server(&mut conn, connector.get_driver()).await? {
            Ok(identity) => Ok(Ok((conn, identity))),
            Err(reason) => conn.close().await.map(|()| Err(reason)),
        }
    };
    let result = connect.await;
    // Doris, for example, can reject the session settings that sqlx sends at login.
    if let Err(error) = &result
        && error.get_kind() == ErrorKind::Rejected
        && let Ok(version_text) = connector.read_plain_version_text().await
        && let Err(reason) = check_product(&version_text)
    {
        return Ok(Err(reason));
    }
    result
}

async fn identify_server(
    conn: &mut DbConnection,
    driver: Driver,
) -> DbResult<Result<ServerIdentity, String>> {
    if driver == Driver::Sqlite {
        return Ok(Ok(ServerIdentity::from_dialect(SqlDialect::Sqlite)));
    }
    let version_text = conn.query(VERSION_QUERY).await?.into_row()?.get_text(0)?;
    if driver == Driver::Postgres {
        return Ok(ServerIdentity::identify_postgres(&version_text));
    }
    // Another product may reject the next statement, or pass it to a MySQL behind it.
    if let Err(reason) = check_product(&version_text) {
        return Ok(Err(reason));
    }
    let decode_variable = |row: &Row| {
        let value = row.get_optional(1, Row::get_text)?;
        Ok((row.get_text(0)?, value.unwrap_or_default()))
    };
    let rows = conn.query(MYSQL_VARIABLES_QUERY).await?.rows;
    let variables: DbResult<BTreeMap<_, _>> = rows.iter().map(decode_variable).collect();
    Ok(ServerIdentity::identify_mysql(&variables?))
}
