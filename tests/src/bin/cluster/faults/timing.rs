//! How long rows waited during each fault.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use nacos_partition_tests::cluster::{HandlerCall, Job, Micros};

use super::fault::Fault;
use super::load::{Load, RESIDUE_CLASS_COUNT};

/// The interval from a fault's start until the cluster had caught up, or the fault-free interval
/// before it.
pub struct Window {
    pub fault: Option<Fault>,
    pub time: Range<Micros>,
    /// The longest time in which a share had a pending row and started none.
    pub pause: Micros,
    /// The longest time from the commit of a row of any job to its first call.
    pub wait: Micros,
}

impl Window {
    pub fn new(fault: Option<Fault>, time: Range<Micros>) -> Self {
        Self {
            fault,
            time,
            pause: 0,
            wait: 0,
        }
    }
}

pub fn measure_delays(windows: &mut [Window], calls: &[HandlerCall], load: &Load) {
    let mut classes = BTreeMap::<i64, Vec<(Micros, Micros)>>::new();
    let mut calls = Vec::from_iter(calls);
    calls.sort_unstable_by_key(|call| call.start);
    let mut started_rows = HashSet::new();
    for call in calls {
        let Some(inserted) = load.get_commit_time(call.job, call.key) else {
            continue;
        };
        // A repeated call may have waited for a reservation or a backoff, so it adds no delay.
        let is_first_call = started_rows.insert((call.job as u8, call.key));
        let inserted = if is_first_call { inserted } else { call.start };
        if let Some((window, length)) = find_window(windows, inserted..call.start) {
            window.wait = window.wait.max(length);
        }
        if call.job == Job::Mail {
            classes
                .entry(call.key % RESIDUE_CLASS_COUNT)
                .or_default()
                .push((call.start, inserted));
        }
    }
    for mut class in classes.into_values() {
        class.sort_unstable();
        // In reverse order, this is the insert time of the oldest row that had not started.
        let mut waiting_since = Micros::MAX;
        for (&(previous, _), &(start, inserted)) in class.iter().zip(&class[1..]).rev() {
            waiting_since = waiting_since.min(inserted);
            if let Some((window, length)) = find_window(windows, previous.max(waiting_since)..start)
            {
                window.pause = window.pause.max(length);
            }
        }
    }
}

/// Finds the window in which `delay` ended, and the length of their intersection.
fn find_window(windows: &mut [Window], delay: Range<Micros>) -> Option<(&mut Window, Micros)> {
    let window = windows.get_mut(windows.partition_point(|window| window.time.end < delay.end))?;
    let length = delay.end - delay.start.max(window.time.start);
    Some((window, length))
}
