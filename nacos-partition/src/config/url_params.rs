//! Translates the parameters of libpq, JDBC and Prisma URLs to those of sqlx.
//!
//! sqlx skips a parameter that it does not know, which could turn TLS off or select another
//! schema, and on PostgreSQL logs its value. So each is passed on, translated, ignored or rejected.

use super::error::ValueError;
use super::session_variables::{SESSION_VARIABLES_PARAM, normalize_assignments};
use super::table::normalize_name;
use super::value::parse_bool;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Postgres,
    MySql,
}

/// These tune another driver's buffers, timeouts and type mapping. `serverTimezone` is among them:
/// it tells JDBC how to convert values, and does not set the session's zone.
const IGNORED_PARAMS: &str = "allowLoadLocalInfile allowMultiQueries allowPublicKeyRetrieval \
    allowUrlInLocalInfile assumeMinServerVersion autoDeserialize autoReconnect autoReconnectForPools \
    binaryTransfer cachePrepStmts cacheResultSetMetadata cacheServerConfiguration characterEncoding \
    characterSetResults client_encoding clientFoundRows connection_limit connectionAttributes \
    connectionTimeZone connectTimeout createDatabaseIfNotExist defaultFetchSize defaultRowFetchSize \
    elideSetAutoCommits failOverReadOnly fallback_application_name hostRecheckSeconds initialTimeout \
    interpolateParams jdbcCompliantTruncation keepalives keepalives_count keepalives_idle \
    keepalives_interval loadBalanceHosts loc loginTimeout maintainTimeStats max_connection_lifetime \
    max_idle_connection_lifetime maxAllowedPacket maxReconnects multiStatements \
    netTimeoutForStreamingResults noDatetimeStringSync nullCatalogMeansCurrent \
    nullDatabaseMeansCurrent parseTime pool_timeout preferQueryMode preparedStatementCacheQueries \
    preparedStatementCacheSizeMiB prepareThreshold prepStmtCacheSize prepStmtCacheSqlLimit \
    preserveInstants readTimeout rewriteBatchedInserts rewriteBatchedStatements serverTimezone \
    socketTimeout sslcompression stringtype supa tcp_user_timeout tcpKeepAlive timeout tinyInt1isBit \
    transformedBitIsBoolean useAffectedRows useCompression useConfigs useCursorFetch \
    useInformationSchema useJDBCCompliantTimezoneShift useLegacyDatetimeCode uselibpqcompat \
    useLocalSessionState useLocalTransactionState useOldAliasMetadataBehavior useServerPrepStmts \
    useTimezone useUnicode workaround writeTimeout yearIsDateType zeroDateTimeBehavior";

const STATEMENT_CACHE_PARAM: &str = "statement-cache-capacity";

fn is_ignored(name: &str) -> bool {
    IGNORED_PARAMS
        .split_whitespace()
        .any(|known| normalize_name(known) == name)
}

/// TLS modes, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TlsMode {
    Off,
    Allowed,
    Preferred,
    Required,
    VerifyCa,
    VerifyHost,
}

impl TlsMode {
    fn parse(mode: &str) -> Result<Self, ValueError> {
        Ok(match normalize_name(mode).as_str() {
            "disable" | "disabled" => Self::Off,
            "allow" => Self::Allowed,
            "prefer" | "preferred" => Self::Preferred,
            "require" | "required" | "trust" => Self::Required,
            "verifyca" => Self::VerifyCa,
            "verifyfull" | "verifyidentity" => Self::VerifyHost,
            _ => return Err(
                "has an unknown `sslmode`; use disable, prefer, require, verify-ca or verify-full"
                    .into(),
            ),
        })
    }

    fn get_name(self, server: Server) -> &'static str {
        let (postgres, mysql) = match self {
            Self::Off => ("disable", "disabled"),
            Self::Allowed => ("allow", "preferred"),
            Self::Preferred => ("prefer", "preferred"),
            Self::Required => ("require", "required"),
            Self::VerifyCa => ("verify-ca", "verify_ca"),
            Self::VerifyHost => ("verify-full", "verify_identity"),
        };
        match server {
            Server::Postgres => postgres,
            Server::MySql => mysql,
        }
    }
}

/// For a parameter that states a requirement: whether `value` is one that every connection meets,
/// and the advice if it is not.
fn check_requirement(server: Server, name: &str, value: &str) -> Option<(bool, &'static str)> {
    let value = normalize_name(value);
    let is_any_of = |values: &str| values.split(' ').any(|it| it == value);
    let tls_advice = "the driver may choose TLS 1.2, so enforce the version on the server";
    Some(match (server, name) {
        (Server::Postgres, "channelbinding" | "gssencmode") => (
            is_any_of("disable allow prefer"),
            "the driver lacks this protection, so replace it with `sslmode=verify-full`, which \
             also authenticates the server",
        ),
        (Server::Postgres, "targetsessionattrs" | "targetservertype") => (
            is_any_of(
                "any readwrite primary master preferprimary preferstandby prefersecondary preferslave",
            ),
            "every connection must reach the primary",
        ),
        (Server::Postgres, "sslminprotocolversion") => {
            (is_any_of("tlsv1 tlsv1.1 tlsv1.2"), tls_advice)
        }
        (Server::MySql, "tlsversions" | "enabledtlsprotocols" | "enabledsslprotocolsuites") => {
            (value.contains("tlsv1.2"), tls_advice)
        }
        (Server::MySql, "forceconnectiontimezonetosession") => {
            (is_any_of("false"), "use the key `timezone` instead")
        }
        _ => return None,
    })
}

/// An unknown parameter is rejected. The error names it unless `may_be_secret`.
pub(super) fn translate_params(
    server: Server,
    params: Vec<(String, String)>,
    may_be_secret: bool,
) -> Result<Vec<(String, String)>, ValueError> {
    use Server::{MySql, Postgres};

    let mut output = Vec::new();
    // As in JDBC, `sslmode` overrides the legacy boolean parameters.
    let (mut mode, mut legacy_mode) = (None, None);
    let (mut minimum_mode, mut is_pooled, mut assignments) = (None, false, Vec::new());
    for (raw_name, value) in params {
        let name = normalize_name(&raw_name);
        match check_requirement(server, &name, &value) {
            Some((true, _)) => continue,
            Some((false, advice)) => {
                return Err(format!("has a `{raw_name}` that cannot be met: {advice}").into());
            }
            None => {}
        }
        let parse_flag = || {
            parse_bool(&value).map_err(|error| format!("has a parameter `{raw_name}` that {error}"))
        };
        let mut set_legacy_mode = |on: TlsMode, off: Option<TlsMode>| {
            legacy_mode = legacy_mode.max(if parse_flag()? { Some(on) } else { off });
            Ok::<_, ValueError>(None)
        };
        let translated = match (server, name.as_str()) {
            (_, "sslmode") => {
                mode = Some(TlsMode::parse(&value)?);
                None
            }
            (Postgres, "ssl") => set_legacy_mode(TlsMode::VerifyHost, None)?,
            (MySql, "usessl") => set_legacy_mode(TlsMode::Required, Some(TlsMode::Off))?,
            (MySql, "requiressl") => set_legacy_mode(TlsMode::Required, None)?,
            (MySql, "verifyservercertificate") => set_legacy_mode(TlsMode::VerifyCa, None)?,
            (_, "sslaccept") | (MySql, "tls") => {
                minimum_mode = minimum_mode.max(match normalize_name(&value).as_str() {
                    "strict" | "true" => Some(TlsMode::VerifyHost),
                    "skipverify" => Some(TlsMode::Required),
                    "acceptinvalidcerts" => (server == MySql).then_some(TlsMode::Required),
                    "preferred" | "false" => None,
                    _ => return Err(format!("has an unknown `{raw_name}`; use `sslmode`").into()),
                });
                None
            }
            // sqlx always trusts the system's certificates.
            (Postgres, "sslrootcert") if value == "system" => {
                minimum_mode = Some(TlsMode::VerifyHost);
                None
            }
            (_, "sslca" | "sslrootcert") => Some("ssl-ca"),
            (_, "sslcert") => Some("ssl-cert"),
            (_, "sslkey") => Some("ssl-key"),
            (_, "statementcachecapacity" | "statementcachesize") => Some(STATEMENT_CACHE_PARAM),
            (Postgres, "pgbouncer") => {
                is_pooled = parse_flag()?;
                None
            }
            (MySql, "sessionvariables") => {
                assignments.extend(normalize_assignments(&value)?);
                None
            }
            (Postgres, "host" | "hostaddr" | "port" | "dbname" | "options")
            | (MySql, "socket" | "charset" | "collation") => Some(name.as_str()),
            (Postgres, "applicationname") => Some("application_name"),
            (Postgres, "currentschema" | "schema" | "searchpath") => Some("options[search_path]"),
            (Postgres, _) if raw_name.starts_with("options[") => Some(raw_name.as_str()),
            (MySql, "connectioncollation") => Some("collation"),
            (MySql, "tlssniservername") => Some("tls-sni-servername"),
            (_, "timezone") => {
                return Err("sets a time zone; use the key `timezone` instead".into());
            }
            _ if is_ignored(&name) => None,
            _ if may_be_secret => {
                let problem = "has a parameter that this library does not support; if it is part of \
                               the password, use the `password` key";
                return Err(problem.into());
            }
            _ => {
                return Err(format!(
                    "has the parameter `{raw_name}`, which this library does not support; remove it"
                )
                .into());
            }
        };
        output.extend(translated.map(|name| (name.to_owned(), value)));
    }
    if is_pooled && output.iter().all(|(name, _)| name != STATEMENT_CACHE_PARAM) {
        output.push((STATEMENT_CACHE_PARAM.into(), "0".into()));
    }
    if !assignments.is_empty() {
        output.push((SESSION_VARIABLES_PARAM.into(), assignments.join(", ")));
    }
    let mode = mode.or(legacy_mode).max(minimum_mode);
    output.extend(mode.map(|mode| ("sslmode".into(), mode.get_name(server).into())));
    Ok(output)
}
