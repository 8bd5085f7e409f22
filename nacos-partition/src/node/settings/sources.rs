//! Polls the sources that all jobs share: the node's file and the Nacos config item.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::Error;
use crate::config::{Config, ConfigItem};
use crate::job::list_registered_jobs;
use crate::nacos::ItemReader;

const FILE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const ITEM_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The last valid content of a source, and why its current content is not fully in effect.
#[derive(Clone)]
pub(super) struct SourceState<T> {
    pub content: T,
    pub problems: Vec<String>,
}

impl<T> SourceState<T> {
    pub fn create_channel(content: T) -> watch::Sender<Self> {
        let problems = Vec::new();
        watch::Sender::new(Self { content, problems })
    }
}

/// Logs each problem once. `content` is `None` if the source is invalid or unchanged.
fn publish_state<T>(
    state: &watch::Sender<SourceState<T>>,
    content: Option<T>,
    problems: Vec<String>,
) {
    state.send_if_modified(|state| {
        log_new_problems(None, &state.problems, &problems);
        let has_changed = content.is_some() || state.problems != problems;
        state.problems = problems;
        if let Some(content) = content {
            state.content = content;
        }
        has_changed
    });
}

pub(super) fn log_new_problems(job: Option<&str>, previous: &[String], current: &[String]) {
    for problem in current.iter().filter(|it| !previous.contains(it)) {
        tracing::warn!(job, "{problem}");
    }
}

pub(super) fn format_rejection(error: impl std::fmt::Display) -> String {
    format!("{error}; the last valid values stay")
}

/// A mistyped name must not go unnoticed, but the other jobs' values apply.
fn find_unknown_jobs<'a>(source: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let jobs = list_registered_jobs();
    let unknown = Vec::from_iter(names.filter(|name| jobs.iter().all(|job| job.name != *name)));
    (!unknown.is_empty()).then(|| {
        let names = unknown.join("], [jobs.");
        format!("{source}: this program has no job for [jobs.{names}]")
    })
}

/// Never returns, unless the configuration has no file.
pub(super) async fn watch_file(startup: &Config, state: &watch::Sender<SourceState<Config>>) {
    let Some(path) = startup.get_watched_path() else {
        return;
    };
    let mut previous = Ok(startup.clone());
    loop {
        sleep(FILE_POLL_INTERVAL).await;
        let config = startup.clone();
        let result = tokio::task::spawn_blocking(move || config.reload()).await;
        let result = result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let result = result.map_err(format_rejection);
        // A file that is being written may be valid and incomplete, so two reads must agree.
        match (std::mem::replace(&mut previous, result.clone()), result) {
            (Ok(previous), Ok(config)) if previous.has_same_source(&config) => {
                let file = path.display().to_string();
                let keys = Vec::from_iter(startup.list_restart_keys(&config));
                let restart = (!keys.is_empty()).then(|| {
                    format!(
                        "{file}: the change of `{}` needs a restart",
                        keys.join("`, `")
                    )
                });
                let unknown = find_unknown_jobs(&file, config.jobs.keys().map(String::as_str));
                let edited = Some(config).filter(|it| !it.has_same_source(&state.borrow().content));
                publish_state(state, edited, restart.into_iter().chain(unknown).collect());
            }
            (Err(previous), Err(error)) if previous == error => {
                publish_state(state, None, vec![error])
            }
            _ => {}
        }
    }
}

/// The config item, with the client that reads it.
pub(in crate::node) struct ItemSource {
    data_id: String,
    reader: ItemReader,
}

impl ItemSource {
    /// `None` without `[nacos] data_id`.
    pub fn new(config: &Config) -> Result<Option<Self>, Error> {
        let nacos = config.nacos.as_ref();
        let Some((nacos, data_id)) = nacos.and_then(|it| Some((it, it.data_id.clone()?))) else {
            return Ok(None);
        };
        let reader = ItemReader::new(nacos)?;
        Ok(Some(Self { data_id, reader }))
    }

    /// A start without the item could exceed its `rate` or its key range, so any error stops it.
    pub async fn read_first_item(&mut self) -> Result<ConfigItem, Error> {
        let content = self.reader.read_first_content().await?;
        Ok(ConfigItem::parse(&self.data_id, &content)?)
    }

    /// Never returns.
    pub(super) async fn watch_item(mut self, state: &watch::Sender<SourceState<ConfigItem>>) {
        let source = format!("Nacos config item {}", self.data_id);
        let mut result = Ok(state.borrow().content.clone());
        loop {
            let problem = match &result {
                Ok(item) => find_unknown_jobs(&source, item.list_job_names()),
                Err(error) => Some(format_rejection(error)),
            };
            let edited = result.ok().filter(|item| *item != state.borrow().content);
            publish_state(state, edited, Vec::from_iter(problem));
            sleep(ITEM_POLL_INTERVAL).await;
            result = match self.reader.read_content().await {
                Ok(content) => ConfigItem::parse(&self.data_id, &content).map_err(Error::from),
                Err(error) => Err(error.into()),
            };
        }
    }
}
