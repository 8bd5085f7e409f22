//! Selects the jobs that a node runs.

use crate::Error;
use crate::config::Config;
use crate::job::{Descriptor, list_registered_jobs};

const LINK_HINT: &str =
    "a crate that the program never references is not linked, so add `use that_crate as _;`";

/// The linked jobs that `only` names, or else those that `config` does not disable.
pub(super) fn select_jobs(
    config: &Config,
    only: Option<&[String]>,
) -> Result<Vec<&'static Descriptor>, Error> {
    let linked = list_registered_jobs();
    if linked.is_empty() {
        let problem = format!("no function with #[partitioned_job] is linked; {LINK_HINT}");
        return Err(Error::Node(problem));
    }
    let alerted_names = config.alerts.iter().flat_map(|alert| &alert.jobs);
    let mut requested_names =
        (config.jobs.keys().chain(alerted_names)).chain(only.unwrap_or_default());
    if let Some(name) = requested_names.find(|name| !linked.iter().any(|job| job.name == *name)) {
        let names = Vec::from_iter(linked.iter().map(|job| job.name)).join(", ");
        let problem = format!("there is no such job; found {names}; {LINK_HINT}");
        return Err(Error::job(name, problem));
    }
    let is_selected = |job: &&Descriptor| match only {
        Some(only) => only.iter().any(|name| name == job.name),
        None => config.jobs.get(job.name).and_then(|job| job.enabled) != Some(false),
    };
    let selected: Vec<_> = linked.into_iter().filter(is_selected).collect();
    if let Some([first, second]) = selected.array_windows().find(|[a, b]| a.name == b.name) {
        let modules = format!("{} and {}", first.module, second.module);
        let problem = format!("both {modules} define it; give one another `name`");
        return Err(Error::job(first.name, problem));
    }
    if selected.is_empty() {
        let problem = "every job is disabled or excluded by `only`; enable one";
        return Err(Error::Node(problem.into()));
    }
    Ok(selected)
}
