//! Identifies a server from what it reports, and refuses one on which the guarantees do not hold.

use std::collections::BTreeMap;

use crate::sql::SqlDialect::{self, MariaDb, MySql, Postgres};
use crate::sql::statements::metadata::server::ServerTraits;

/// Major, minor and patch number.
type Version = [u32; 3];

/// Products that speak the protocol of MySQL or PostgreSQL without the same locks, isolation or
/// catalog. Each has its name, and a lowercase part of its version text.
const OTHER_PRODUCTS: [(&str, &str); 16] = [
    ("TiDB", "tidb"),
    ("OceanBase", "oceanbase"),
    ("Vitess", "vitess"),
    ("PlanetScale's Vitess", "-planetscale"),
    ("PolarDB-X", "-tddl-"),
    ("Doris", "doris"),
    ("SelectDB", "selectdb"),
    ("StarRocks", "starrocks"),
    ("SingleStore", "singlestore"),
    ("CockroachDB", "cockroachdb"),
    ("YugabyteDB", "-yb-"),
    ("Redshift", "redshift"),
    ("Greenplum", "greenplum"),
    ("Cloudberry", "cloudberry"),
    ("Greengage", "greengage"),
    ("openGauss", "opengauss"),
];

/// A supported server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ServerIdentity {
    pub dialect: SqlDialect,
    pub traits: ServerTraits,
}

impl ServerIdentity {
    pub fn from_dialect(dialect: SqlDialect) -> Self {
        let traits = ServerTraits::default();
        Self { dialect, traits }
    }

    /// `version_text` is the result of `version()`. The error is the reason for the refusal.
    pub fn identify_postgres(version_text: &str) -> Result<Self, String> {
        check_product(version_text)?;
        let Some(number) = version_text.strip_prefix("PostgreSQL ") else {
            return Err(format!(
                "the server is not PostgreSQL: it reports the version `{version_text}`"
            ));
        };
        check_version("PostgreSQL", number, [13, 0, 0], "13")?;
        Ok(Self::from_dialect(Postgres))
    }

    /// `variables` is the result of `MYSQL_VARIABLES_QUERY`, which omits those that the server lacks.
    /// A proxy may answer `VERSION()` itself, so the number is that of the variable `version`.
    pub fn identify_mysql(variables: &BTreeMap<String, String>) -> Result<Self, String> {
        let get_value = |name: &str| variables.get(name).map_or("", String::as_str);
        let (version_text, comment) = (get_value("version"), get_value("version_comment"));
        check_product(&format!("{version_text} {comment}"))?;
        if !variables.contains_key("innodb_lock_wait_timeout") {
            return Err(format!(
                "the server ({version_text} {comment}) has no InnoDB, so it is not MySQL or MariaDB"
            ));
        }
        let identity = if version_text.contains("MariaDB") {
            check_version("MariaDB", version_text, [10, 6, 0], "10.6")?;
            Self::from_dialect(MariaDb)
        } else {
            // The first generally available releases of 5.7 and 8.0.
            let version = check_version("MySQL", version_text, [5, 7, 9], "5.7.9")?;
            if version[0] == 8 {
                check_version("MySQL", version_text, [8, 0, 11], "8.0.11")?;
            }
            let traits = ServerTraits {
                is_mysql_5_7: version < [8, 0, 0],
                lacks_index_hint: version < [8, 0, 20],
            };
            Self {
                dialect: MySql,
                traits,
            }
        };

        let has_value = |name, value| get_value(name).eq_ignore_ascii_case(value);
        if has_value("wsrep_on", "ON") && !has_value("wsrep_provider", "none") {
            Err("the server is a node of a Galera cluster or of Percona XtraDB Cluster (`wsrep_on` \
                 is ON), whose row locks do not apply on the other nodes; use a primary with replicas"
                .into())
        } else if has_value("group_replication_single_primary_mode", "OFF")
            && !has_value("group_replication_group_name", "")
        {
            Err("the server is a member of a multi-primary Group Replication group, whose row locks \
                 do not apply on the other members; set `group_replication_single_primary_mode` to ON"
                .into())
        } else if has_value("binlog_format", "STATEMENT")
            && has_value("log_bin", "ON")
            && !has_value("sql_log_bin", "OFF")
        {
            Err(
                "`binlog_format` is STATEMENT, under which InnoDB rejects every write at READ \
                 COMMITTED; set `binlog_format` to ROW or MIXED"
                    .into(),
            )
        } else {
            Ok(identity)
        }
    }
}

/// Refuses a server whose `version_text` names another product.
pub(super) fn check_product(version_text: &str) -> Result<(), String> {
    let lowercase = version_text.to_lowercase();
    match OTHER_PRODUCTS.iter().find(|it| lowercase.contains(it.1)) {
        Some((name, _)) => Err(format!(
            "the server is {name}, which is not supported: jobs depend on the row locks and the \
             isolation of PostgreSQL, MySQL or MariaDB (it reports `{}`)",
            version_text.trim()
        )),
        None => Ok(()),
    }
}

/// Parses the number at the start of `text`, and refuses one below `minimum`.
fn check_version(
    product: &str,
    text: &str,
    minimum: Version,
    minimum_text: &str,
) -> Result<Version, String> {
    let is_separator = |character: char| !character.is_ascii_digit() && character != '.';
    let number = text.split(is_separator).next().unwrap_or_default();
    let mut parts = number.split('.').map(|part| part.parse().unwrap_or(0));
    match std::array::from_fn(|_| parts.next().unwrap_or(0)) {
        version if version >= minimum => Ok(version),
        _ => Err(format!(
            "{product} {number} is not supported; upgrade the server to {minimum_text} or later"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `settings` has the form `name=value;name=value`.
    fn identify(version: &str, settings: &str) -> Result<ServerIdentity, String> {
        let defaults = [("version", version), ("innodb_lock_wait_timeout", "50")];
        let settings = settings.split(';').filter_map(|it| it.split_once('='));
        let variables = defaults.into_iter().chain(settings);
        ServerIdentity::identify_mysql(&variables.map(|(k, v)| (k.into(), v.into())).collect())
    }

    #[test]
    fn mysql_version_selects_dialect_and_traits() {
        for (version, dialect, is_mysql_5_7, lacks_index_hint) in [
            ("5.7.20", MySql, true, true),
            ("5.7.44-48-log", MySql, true, true),
            ("8.0.13", MySql, false, true),
            ("8.0.20", MySql, false, false),
            ("9.6.0", MySql, false, false),
            ("10.6.4-MariaDB", MariaDb, false, false),
            ("10.11.19-MariaDB-0+deb12u1-log", MariaDb, false, false),
        ] {
            let traits = ServerTraits {
                is_mysql_5_7,
                lacks_index_hint,
            };
            let expected = ServerIdentity { dialect, traits };
            assert_eq!(identify(version, ""), Ok(expected), "{version}");
        }
    }

    #[test]
    fn unsupported_mysql_server_is_refused_by_name() {
        let multi_primary =
            "group_replication_single_primary_mode=OFF;group_replication_group_name=a";
        for (version, settings, expected) in [
            ("8.0.11-TiDB-v7.5.1", "", "is TiDB"),
            (
                "5.7.25",
                "version_comment=OceanBase_CE 4.2.1",
                "is OceanBase",
            ),
            ("8.0.30-Vitess", "", "is Vitess"),
            ("5.7.25-TDDL-5.4.19-20251031", "", "is PolarDB-X"),
            (
                "5.7.99",
                "version_comment=Doris version doris-2.0.3",
                "is Doris",
            ),
            (
                "5.1.0",
                "version_comment=StarRocks version 2.1.2",
                "is StarRocks",
            ),
            (
                "5.7.32",
                "version_comment=SingleStoreDB source",
                "is SingleStore",
            ),
            ("5.6.51-log", "", "MySQL 5.6.51 is not supported"),
            ("8.0.4-rc", "", "8.0.11 or later"),
            ("10.5.27-MariaDB", "", "10.6 or later"),
            (
                "8.0.36-28.1",
                "wsrep_on=ON;wsrep_provider=/a.so",
                "XtraDB Cluster",
            ),
            ("8.4.0", multi_primary, "multi-primary"),
            (
                "5.7.20",
                "log_bin=ON;binlog_format=STATEMENT",
                "`binlog_format`",
            ),
        ] {
            let error = identify(version, settings).unwrap_err();
            assert!(error.contains(expected), "{version}: {error}");
        }
        let variables = BTreeMap::from([("version".into(), "8.0.33".into())]);
        let error = ServerIdentity::identify_mysql(&variables).unwrap_err();
        assert!(error.contains("no InnoDB"), "{error}");
    }

    #[test]
    fn inactive_settings_are_accepted() {
        for settings in [
            "wsrep_on=OFF;wsrep_provider=/a.so",
            "wsrep_on=ON;wsrep_provider=none",
            "group_replication_single_primary_mode=ON;group_replication_group_name=a",
            "group_replication_single_primary_mode=OFF;group_replication_group_name=",
            "log_bin=OFF;binlog_format=STATEMENT",
            "log_bin=ON;binlog_format=STATEMENT;sql_log_bin=OFF",
            "log_bin=ON;binlog_format=MIXED",
        ] {
            assert!(identify("8.0.33", settings).is_ok(), "{settings}");
        }
    }

    #[test]
    fn only_postgres_13_or_later_is_accepted() {
        for version in ["PostgreSQL 13.0 on x86_64", "PostgreSQL 19beta1 on x86_64"] {
            assert!(ServerIdentity::identify_postgres(version).is_ok());
        }
        for (version, expected) in [
            (
                "PostgreSQL 12.22 (Debian)",
                "PostgreSQL 12.22 is not supported",
            ),
            ("CockroachDB CCL v23.1.4 (aarch64)", "is CockroachDB"),
            ("PostgreSQL 15.2-YB-2.25.1.0-b0 on x86_64", "is YugabyteDB"),
            (
                "PostgreSQL 8.0.2 on i686, Redshift 1.0.77467",
                "is Redshift",
            ),
            ("PostgreSQL 14.4 (Apache Cloudberry 2.0.0)", "is Cloudberry"),
            ("(openGauss 5.0.0 build a07d57c3)", "is openGauss"),
            (
                "OtherDB 20.1",
                "not PostgreSQL: it reports the version `OtherDB 20.1`",
            ),
        ] {
            let error = ServerIdentity::identify_postgres(version).unwrap_err();
            assert!(error.contains(expected), "{version}: {error}");
        }
    }
}
