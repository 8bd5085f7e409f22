//! A job's settings, as its nodes report them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::StoredJob;
use crate::config::list_default_values;
use crate::model::{KeyRange, NO_VALUE, NodeId, SettingSource, SettingsReport, TunedValues};

/// The value of one tuning option.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The option's name.
    pub name: String,
    /// As `tune` accepts it. `None` if the option is not set and has no default.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: SettingSource,
    /// Empty if all nodes agree. Otherwise the ids of those that have this value, and the option
    /// has one entry for each value.
    pub nodes: Vec<String>,
}

type Reports = BTreeMap<NodeId, SettingsReport>;

/// The value of `name` below the layer of `tune`, if every node reports the same.
pub(super) fn find_inherited_value<'a>(reports: &'a Reports, name: &str) -> Option<&'a str> {
    let mut values = reports.values().map(|report| {
        let (text, source) = report.values.get(name)?;
        (*source != SettingSource::Tune).then_some(text.as_str())
    });
    let first = values.next()??;
    values.all(|value| value == Some(first)).then_some(first)
}

/// A bound on which the nodes disagree is omitted, so that no row of any node is left out.
pub(super) fn find_key_range(tuned_values: &TunedValues, reports: &Reports) -> KeyRange<String> {
    let [from, to] = ["from_key", "to_key"].map(|name| {
        let tuned = tuned_values.get(name).map(String::as_str);
        let text = tuned.or(find_inherited_value(reports, name))?;
        (!text.eq_ignore_ascii_case(NO_VALUE)).then(|| text.into())
    });
    KeyRange { from, to }
}

impl StoredJob {
    /// The settings and the problems of the nodes for which `is_running` holds. Without such a
    /// node, only the tuned values are known.
    pub(super) fn list_settings(
        &self,
        is_running: impl Fn(NodeId) -> bool,
    ) -> (Vec<Setting>, Vec<String>) {
        let reports = self.settings_reports.iter();
        let reports = Vec::from_iter(reports.filter(|(node, _)| is_running(**node)));
        if reports.is_empty() {
            let build_setting = |(name, text): (&String, &String)| Setting {
                name: name.clone(),
                value: Some(text.clone()),
                source: SettingSource::Tune,
                nodes: Vec::new(),
            };
            return (
                self.record.tuned_values.iter().map(build_setting).collect(),
                Vec::new(),
            );
        }
        let defaults = list_default_values(&self.spec).into_iter();
        let settings = defaults.flat_map(|(name, default)| group_values(name, default, &reports));
        let problems = BTreeSet::from_iter(reports.iter().flat_map(|(_, it)| &it.problems));
        (settings.collect(), problems.into_iter().cloned().collect())
    }
}

/// One setting for each distinct value and source of the option `name`.
fn group_values(
    name: &str,
    default: Option<String>,
    reports: &[(&NodeId, &SettingsReport)],
) -> Vec<Setting> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (node, report) in reports {
        let value = match report.values.get(name) {
            Some((text, source)) => (*source, Some(text.clone())),
            None => (SettingSource::Default, default.clone()),
        };
        groups.entry(value).or_default().push(node.to_string());
    }
    let have_all_agreed = groups.len() == 1;
    let build_setting = |((source, value), nodes)| Setting {
        name: name.into(),
        value,
        source,
        nodes: if have_all_agreed { Vec::new() } else { nodes },
    };
    groups.into_iter().map(build_setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_named_only_if_they_disagree() {
        let default = SettingsReport::default();
        let mut edited = default.clone();
        edited
            .values
            .insert("poll".into(), ("1s".into(), SettingSource::File));
        let reports = [
            (&NodeId(1), &default),
            (&NodeId(2), &edited),
            (&NodeId(3), &edited),
        ];
        let summarize = |reports| {
            let settings = group_values("poll", Some("150ms".into()), reports).into_iter();
            Vec::from_iter(settings.map(|it| (it.value.unwrap(), it.source, it.nodes.len())))
        };
        let expected = [
            ("150ms".into(), SettingSource::Default, 1),
            ("1s".into(), SettingSource::File, 2),
        ];
        assert_eq!(summarize(&reports), expected);
        assert_eq!(
            summarize(&reports[1..]),
            [("1s".into(), SettingSource::File, 0)]
        );
    }
}
