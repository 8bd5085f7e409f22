//! `Nacos.toml` and its environment overrides, validated before the node starts.

mod admin;
mod alerts;
mod database;
mod error;
mod job;
mod layer;
mod nacos;
mod node;
mod reload;
mod session_variables;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod throttle;
mod tuning;
mod url_params;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fs};

use admin::AdminConfig;
pub(crate) use alerts::{AlertConfig, AlertKind, Language};
pub(crate) use database::{DatabaseConfig, PoolOptions};
pub use error::ConfigError;
pub(crate) use job::JobConfig;
pub(crate) use layer::Layer;
pub(crate) use nacos::{AccessKey, Credentials, NacosConfig};
pub(crate) use node::NodeConfig;
pub(crate) use reload::ConfigItem;
pub(crate) use session_variables::SESSION_VARIABLES_PARAM;
use source::Source;
use table::Table;
pub(crate) use throttle::ThrottleConfig;
pub(crate) use tuning::list_default_values;

pub(crate) const DEFAULT_FILE: &str = "Nacos.toml";
const MAX_FILE_BYTES: usize = 64 * 1024;

/// A node's validated settings. `docs/configuration.md` lists the keys.
///
/// Parsing one from TOML text applies no environment overrides. `Debug` shows no password or token.
///
/// ```
/// let config: nacos_partition::Config = r#"
///     [nacos]
///     server_addr = "127.0.0.1:8848"
///     service = "order-jobs"
///
///     [database]
///     url = "postgres://app@localhost/shop"
/// "#
/// .parse()?;
/// # Ok::<(), nacos_partition::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) nacos: Option<NacosConfig>,
    pub(crate) database: DatabaseConfig,
    pub(crate) databases: BTreeMap<String, DatabaseConfig>,
    pub(crate) node: NodeConfig,
    #[cfg_attr(not(feature = "admin"), allow(dead_code))]
    pub(crate) admin: Option<AdminConfig>,
    pub(crate) jobs: BTreeMap<String, JobConfig>,
    pub(crate) throttle: ThrottleConfig,
    pub(crate) alerts: Vec<AlertConfig>,
    /// The source file.
    pub(crate) path: Option<PathBuf>,
    /// Whether [`DEFAULT_FILE`] was absent, so that the environment has given every value.
    lacks_default_file: bool,
    /// Whether the application's pool stands for `database.url`.
    omits_url: bool,
    /// The text of each value.
    source: Arc<Source>,
}

impl Config {
    /// Reads the file named by `NACOS_PARTITION_CONFIG`, or else `./Nacos.toml`, and applies
    /// overrides such as `NACOS_PARTITION_DATABASE__URL`. `./Nacos.toml` may be absent if the
    /// environment provides the settings.
    pub fn load() -> Result<Self, ConfigError> {
        Self::load_from(None, false)
    }

    /// Like [`load`](Self::load), or reads `path`. With `omits_url`, `database.url` is a placeholder
    /// that the caller must replace.
    pub(crate) fn load_from(path: Option<PathBuf>, omits_url: bool) -> Result<Self, ConfigError> {
        let placeholder = (
            "NACOS_PARTITION_DATABASE__URL".into(),
            "postgres://pool".into(),
        );
        let variables = env::vars_os().chain(omits_url.then_some(placeholder));
        let default_path = || {
            Path::new(DEFAULT_FILE)
                .exists()
                .then(|| DEFAULT_FILE.into())
        };
        let config = match path.or_else(get_path_from_env).or_else(default_path) {
            Some(path) => Self::from_file_and_env(&path, variables),
            None => Self::from_env(variables),
        };
        Ok(Self {
            omits_url,
            ..config?
        })
    }

    /// Reads this file and applies the environment's overrides.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::from_file_and_env(path.as_ref(), env::vars_os())
    }

    /// Default settings for nodes that coordinate through this database alone. Reads no file and
    /// no environment variable.
    pub fn for_database(url: &str) -> Result<Self, ConfigError> {
        let (mut source, origin) = (Source::default(), "Config::for_database");
        let table = source.open_table(None, "database", origin)?;
        table.set("url", url, origin)?;
        Self::from_source(source, origin)
    }

    /// The file whose edits a running node follows.
    pub(crate) fn get_watched_path(&self) -> Option<&Path> {
        (self.path.as_deref()).or(self.lacks_default_file.then(|| Path::new(DEFAULT_FILE)))
    }

    /// Reads the watched file again.
    pub(crate) fn reload(&self) -> Result<Self, ConfigError> {
        match self.get_watched_path() {
            Some(path) if !self.lacks_default_file || path.exists() => {
                Self::load_from(Some(path.into()), self.omits_url)
            }
            _ => Ok(self.clone()),
        }
    }

    fn from_file_and_env(
        path: &Path,
        env: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let origin = &path.display().to_string();
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                let hint = "check the path, which NACOS_PARTITION_CONFIG can set";
                ConfigError::new(origin, format!("cannot be read: {error}; {hint}"))
            })?;
        check_size(origin, bytes.len())?;
        let text = String::from_utf8(bytes)
            .map_err(|_| ConfigError::new(origin, "is not UTF-8; save it with that encoding"))?;
        let mut source = Source::parse(origin, &text)?;
        source.apply_env(env)?;
        let (path, config) = (Some(path.into()), Self::from_source(source, origin)?);
        Ok(Self { path, ..config })
    }

    fn from_env(env: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, ConfigError> {
        let path = std::path::absolute(DEFAULT_FILE).unwrap_or_else(|_| DEFAULT_FILE.into());
        let origin = format!("{} does not exist", path.display());
        let mut source = Source::default();
        source.apply_env(env)?;
        if source.0.is_empty() {
            let hint = "create it with url = \"postgres://app@localhost/shop\" under [database], name \
                        another file in NACOS_PARTITION_CONFIG, or set NACOS_PARTITION_DATABASE__URL";
            return Err(ConfigError::new(origin, hint));
        }
        Ok(Self {
            lacks_default_file: true,
            ..Self::from_source(source, &origin)?
        })
    }

    /// An error about a missing table is reported at `origin`.
    fn from_source(mut source: Source, origin: &str) -> Result<Self, ConfigError> {
        let original_source = Arc::new(source.clone());
        let read_job =
            |(name, table): (&str, &Table)| table.deserialize().map(|job| (name.into(), job));
        let read_database = |(name, table): (&str, &Table)| {
            DatabaseConfig::from_table(table).map(|database| (name.into(), database))
        };
        let [nacos, admin] = ["nacos", "admin"].map(|heading| source.0.remove(heading));
        let databases = source.list_group("databases").map(read_database);
        let databases = databases.collect::<Result<_, _>>()?;
        let throttle = source.open_table(None, "throttle", origin)?;
        Ok(Self {
            throttle: ThrottleConfig::from_table(throttle, &databases)?,
            alerts: source
                .list_group("alerts")
                .map(|(_, table)| AlertConfig::from_table(table))
                .collect::<Result<_, _>>()?,
            jobs: source
                .list_group("jobs")
                .map(read_job)
                .collect::<Result<_, _>>()?,
            databases,
            nacos: nacos.as_ref().map(NacosConfig::from_table).transpose()?,
            database: DatabaseConfig::from_table(source.open_table(None, "database", origin)?)?,
            node: NodeConfig::from_table(source.open_table(None, "node", origin)?)?,
            admin: admin.as_ref().map(AdminConfig::from_table).transpose()?,
            path: None,
            lacks_default_file: false,
            omits_url: false,
            source: original_source,
        })
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let origin = "configuration";
        check_size(origin, text.len())?;
        Self::from_source(Source::parse(origin, text)?, origin)
    }
}

/// The path in `NACOS_PARTITION_CONFIG`, which replaces [`DEFAULT_FILE`].
pub(crate) fn get_path_from_env() -> Option<PathBuf> {
    let path = env::var_os("NACOS_PARTITION_CONFIG")?;
    (!path.is_empty()).then(|| path.into())
}

fn check_size(origin: &str, byte_count: usize) -> Result<(), ConfigError> {
    if byte_count > MAX_FILE_BYTES {
        let problem = format!("exceeds the size limit of {} KiB", MAX_FILE_BYTES / 1024);
        return Err(ConfigError::new(origin, problem));
    }
    Ok(())
}
