//! Reads of the user's table.

use super::tenants::get_tenant;
use super::{Database, Row, RowFault};
use crate::engine::{Requester, Response};
use crate::model::{
    Key, KeyKind, Page, Projection, RowDefect, RowQuery, RowSelection, ScanRequest, ScannedRow,
    Share, Unit, WindowEnd,
};
use crate::simulation::clock::Millis;
use crate::simulation::coverage::Case;
use crate::simulation::node::Process;
use crate::simulation::world::World;

/// The row payload. Even a read of keys returns it, since only the invariant checker inspects it.
#[derive(Clone, Copy, Debug)]
pub struct RowSnapshot {
    pub index: usize,
    pub unit: Unit,
    pub version: u64,
    pub digest: u32,
    pub has_defect: bool,
    pub read_at: Millis,
    pub read_at_step: u64,
    /// The step of the read that placed the row in its group's order. A refresh does not change it.
    pub ordered_at_step: u64,
}

/// Each fingerprint has other `ordered_by` values, and so other units, as a changed column would.
pub fn get_group_and_unit(world: &World, process: &Process, row: &Row) -> (Option<Key>, Unit) {
    if world.scenario.group_count.is_none() {
        return (None, row.key.get_unit());
    }
    let group = Key::from(row.group as u64 + 100 * process.fingerprint);
    let unit = Key::get_group_unit(Some(&group));
    (Some(group), unit)
}

/// Only text keys are divided in ranges, and each is its own text.
pub fn is_within_bounds(share: Option<&Share>, key: &Key) -> bool {
    let bounds = share.and_then(|share| share.bounds.as_ref());
    let [after, until] = bounds.map_or([None, None], |it| it.parse_keys(KeyKind::Text));
    Some(key) > after.as_ref() && until.is_none_or(|until| *key <= until)
}

pub(super) fn is_selected(world: &World, selection: &RowSelection, row: &Row) -> bool {
    row.is_work(selection.round) && is_in_round(world, selection, row)
}

pub(super) fn is_in_round(world: &World, selection: &RowSelection, row: &Row) -> bool {
    (!selection.is_rerun || row.is_in_rerun(selection.round))
        && (!world.scenario.kind.is_scheduled() || Some(&row.key) <= selection.round_end.as_ref())
}

/// A row of a listing, whose keys are always read again before they are queued.
pub(super) fn build_listed_row(
    world: &World,
    process: &Process,
    row: &Row,
) -> ScannedRow<RowSnapshot> {
    let (group, unit) = get_group_and_unit(world, process, row);
    ScannedRow {
        key: row.key.clone(),
        unit,
        group,
        tenant: get_tenant(world, row),
        retry_state: None,
        row: None,
        byte_count: 0,
        version: 0,
        defect: None,
    }
}

pub(super) fn read_rows(
    world: &World,
    process: &Process,
    requester: Requester,
    request: ScanRequest,
) -> Response<RowSnapshot> {
    let is_seek = matches!(request.query, RowQuery::Seek { .. } | RowQuery::SeekLast);
    if is_seek && (!world.scenario.has_filter_index || world.draw_fault(3)) {
        world.record_case(Case::SeekTimedOut);
        return Response::SeekTimedOut;
    }
    let (mut database, step) = (world.get_database(), world.clock.get_step());
    let (mut indexes, mut is_truncated, window_end) = database.find_rows(world, process, &request);
    // The byte limit of the page.
    if request.projection != Projection::Keys && indexes.len() > 1 && world.draw_fault(10) {
        indexes.truncate(1 + world.draw_index(indexes.len() - 1));
        is_truncated = true;
    }
    let build_row = |index: usize| {
        let mut ordered_at_step = step;
        if matches!(request.query, RowQuery::GroupHeads(_)) {
            database
                .head_search_steps
                .insert((process.index, index), step);
        } else if requester == Requester::Refresher {
            world.record_case(Case::RowRefreshed);
            ordered_at_step = *database
                .head_search_steps
                .get(&(process.index, index))
                .unwrap_or(&step);
        }
        let (row, now) = (&database.rows[index], world.get_time());
        let defect = match row.get_fault(now) {
            Some(RowFault::FilterError) => Some(RowDefect::QueryError("division by zero".into())),
            Some(RowFault::TooLarge) if request.projection != Projection::Keys => {
                Some(RowDefect::TooLarge("row size".into()))
            }
            _ => None,
        };
        if defect.is_some() {
            world.record_case(Case::RowDefectRead);
        }
        let (group, unit) = get_group_and_unit(world, process, row);
        let is_by_key = matches!(request.query, RowQuery::Keys(_) | RowQuery::GroupHeads(_));
        ScannedRow {
            key: row.key.clone(),
            unit,
            group,
            tenant: get_tenant(world, row),
            retry_state: row
                .failure
                .filter(|_| is_by_key)
                .map(|it| it.get_retry_state(now)),
            row: Some(RowSnapshot {
                index,
                unit,
                version: row.version,
                digest: row.digest,
                has_defect: defect.is_some(),
                read_at: now,
                read_at_step: step,
                ordered_at_step,
            }),
            byte_count: 100,
            version: row.version << 32 | u64::from(row.digest),
            defect,
        }
    };
    let rows = indexes.into_iter().map(build_row).collect();
    Response::Page(Page {
        rows,
        is_truncated,
        window_end,
        is_mostly_recorded: false,
    })
}

impl Database {
    /// Returns the indexes of the rows, whether the limit ended them, and the end of a window.
    fn find_rows(
        &self,
        world: &World,
        process: &Process,
        request: &ScanRequest,
    ) -> (Vec<usize>, bool, Option<Key>) {
        let ScanRequest {
            selection,
            query,
            limit,
            ..
        } = request;
        let mut indexes = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            if is_selected(world, selection, row)
                && is_within_bounds(selection.share.as_ref(), &row.key)
            {
                indexes.push(index);
            }
        }
        let find_key_ahead = |after: &Option<Key>, count: usize| {
            self.iter_keys()
                .filter(|key| Some(*key) > after.as_ref())
                .nth(count - 1)
                .cloned()
        };
        let (after, window_end) = match query {
            RowQuery::Keys(keys) => {
                indexes.retain(|index| keys.contains(&self.rows[*index].key));
                return (indexes, false, None);
            }
            RowQuery::GroupHeads(groups) => {
                indexes.retain(|index| {
                    groups.contains(&get_group_and_unit(world, process, &self.rows[*index]).0)
                });
                let is_truncated = indexes.len() >= *limit;
                indexes.truncate(*limit);
                let mut seen_groups = std::collections::BTreeSet::new();
                indexes.retain(|index| seen_groups.insert(self.rows[*index].group));
                return (indexes, is_truncated, None);
            }
            RowQuery::Seek { after, .. } => (after.clone(), None),
            RowQuery::SeekLast => {
                indexes.reverse();
                (None, None)
            }
            RowQuery::Window {
                after,
                end: WindowEnd::Key(end),
            } => (after.clone(), Some(end.clone())),
            RowQuery::Window {
                after,
                end: WindowEnd::RowCount(count),
            } => {
                let mut keys = self.iter_keys().filter(|key| {
                    Some(*key) > after.as_ref() && is_within_bounds(selection.share.as_ref(), key)
                });
                (after.clone(), keys.nth(count - 1).cloned())
            }
            RowQuery::OffsetWindow { after, offset } => match find_key_ahead(after, *offset) {
                None => return (Vec::new(), false, None),
                start => (start, None),
            },
        };
        let is_ordered = world.scenario.group_count.is_some();
        indexes.retain(|index| {
            let Row { key, failure, .. } = &self.rows[*index];
            let is_in_share = match (key, &selection.share) {
                (Key::Int(unit), Some(share)) if !is_ordered => share.contains_unit(*unit),
                _ => true,
            };
            is_in_share
                && Some(key) > after.as_ref()
                && window_end
                    .iter()
                    .chain(&selection.max_key)
                    .all(|end| key <= end)
                && failure.is_none_or(|it| selection.includes_waiting && it.due_at.is_some())
        });
        let is_truncated = indexes.len() >= *limit;
        indexes.truncate(*limit);
        (indexes, is_truncated, window_end)
    }
}
