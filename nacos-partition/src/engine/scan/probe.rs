//! Distinguishing a range of failing rows from an outage.
//!
//! While the circuit breaker is open, rows from elsewhere in the table are put at the front of the
//! queue. If one succeeds, the service works, and the rows around that one run first.

use std::time::Instant;

use crate::cluster::TableRead;
use crate::engine::fetcher::FetchReason;
use crate::engine::queue::QueueKind;
use crate::engine::{Command, Operation, Pipeline, Requester, Response};
use crate::model::{Projection, RowQuery, ScanRequest, Share, Unit};

/// A sweep probes the table's end and ever larger offsets in this many steps.
const SWEEP_STEP_COUNT: u32 = 16;

/// How many rows around a successful probe run first.
const RECOVERY_ROW_COUNT: usize = 1024;

#[derive(Default)]
pub(crate) struct Prober {
    step: u32,
    /// The pending read, and how many of its rows to queue.
    pending: Option<(TableRead, usize)>,
    probe: Option<Probe>,
}

/// A probe whose result is not known yet, and the breaker's counters from before it.
struct Probe {
    query: RowQuery,
    unit: Option<Unit>,
    probe_count: u64,
    recovery_count: u64,
}

impl Prober {
    pub(in crate::engine) fn poll_command<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        now: Instant,
    ) -> Option<Command> {
        if self.pending.is_some()
            || !pipeline.fetcher.is_idle(FetchReason::Probe)
            || !pipeline.assignment.is_runnable(now)
        {
            return None;
        }
        let (breaker, ownership) = (&pipeline.breaker, &pipeline.assignment.ownership);
        let has_succeeded = |probe: &mut Probe| breaker.recovery_count > probe.recovery_count;
        if let Some(probe) = self.probe.take_if(has_succeeded) {
            self.step = 0;
            return Some(self.begin_read(pipeline, probe.query, RECOVERY_ROW_COUNT, now));
        }
        // Until the probed row has run, another one at the front of the queue would delay it.
        let is_awaited = |probe: &Probe| match probe.unit {
            Some(unit) => breaker.probe_count == probe.probe_count || ownership.holds_unit(unit),
            None => self.step == 0 && breaker.probe_count == probe.probe_count,
        };
        if !breaker.is_open() || self.probe.as_ref().is_some_and(is_awaited) {
            return None;
        }
        let last_queued = pipeline.queue[QueueKind::New].back();
        let query = match self.step % 4 {
            0 => RowQuery::SeekLast,
            _ => RowQuery::OffsetWindow {
                after: last_queued.map(|(item, _)| item.key.clone()),
                offset: 32 << self.step,
            },
        };
        self.step = (self.step + 1) % SWEEP_STEP_COUNT;
        self.probe = Some(Probe {
            query: query.clone(),
            unit: None,
            probe_count: breaker.probe_count,
            recovery_count: breaker.recovery_count,
        });
        Some(self.begin_read(pipeline, query, 1, now))
    }

    fn begin_read<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        query: RowQuery,
        row_count: usize,
        now: Instant,
    ) -> Command {
        let (read, selection) = pipeline.begin_read(now);
        let fraction = selection.share.as_ref().map_or(1.0, Share::get_fraction);
        self.pending = Some((read, row_count));
        let request = ScanRequest {
            selection,
            query,
            limit: row_count + (4.0 / fraction) as usize,
            projection: Projection::Keys,
        };
        Command::Execute(Requester::Prober, Operation::ReadRows(request))
    }

    pub(in crate::engine) fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) {
        let Some((read, row_count)) = self.pending.take() else {
            return;
        };
        let mut rows = match response {
            Response::Page(page) => page.rows,
            _ => Vec::new(),
        };
        rows.retain(|row| read.contains_unit(row.unit));
        rows.truncate(row_count);
        if let Some(probe) = &mut self.probe {
            probe.unit = rows.first().map(|row| row.unit);
        }
        // The highest key ends up at the front, as it is the furthest from the rows that fail.
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        let has_columns = pipeline.config.projection == Projection::Keys;
        pipeline.accept_rows(read, rows, FetchReason::Probe, has_columns, now);
    }
}
