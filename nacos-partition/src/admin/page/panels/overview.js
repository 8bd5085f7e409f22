// The overview tab: figures, progress, charts and slots.

/** @import {Child} from "../dom.js" */
/** @import {Job, Round, Status} from "../types.js" */
/** @import {Severity} from "../views/widgets.js" */

import { h } from "../dom.js";
import { formatAge, formatCount, formatDueTime, formatDuration, formatNumber } from "../format.js";
import { text } from "../messages/index.js";
import { renderChart } from "../views/chart.js";
import { renderDatabases, renderSlots } from "../views/slots.js";
import { renderThrottleNotes } from "../views/throttle.js";
import { renderCard, renderNote } from "../views/widgets.js";

/** A smaller change of the backlog, in rows a second, is shown as steady. */
const MIN_TREND = 0.05;

/** @type {(status: Status, job: Job) => Element} */
export function renderOverview(status, job) {
  return h(
    "div.stack",
    {},
    h(
      "section.card",
      { id: "summary" },
      job.paused !== null && renderNote("warn", text.pause.note(job.paused)),
      renderNote("bad", job.problem),
      renderThrottleNotes(job.members),
      renderFigures(job),
      job.round && renderRound(job.round, status.now),
      job.progress && renderProgress(job.progress),
    ),
    h(
      "div.pair",
      {},
      renderChartCard(status, job, 0, text.overview.throughput, text.overview.rowsPerSecond),
      renderChartCard(status, job, 1, text.columns.backlog, text.overview.rows),
    ),
    job.databases.length > 0 && renderDatabases(job.databases),
    renderSlots(status, job),
  );
}

/** @type {(job: Job) => Element} */
function renderFigures(job) {
  /** @type {(label: string, value: string, severity?: Severity, detail?: Child) => Element} */
  const renderFigure = (label, value, severity = "", detail = null) =>
    h(`div.${severity}`, {}, h("small.dim", {}, label), h("b", {}, value), h("small.dim", {}, detail));
  const inFlightCount = job.members.reduce((sum, member) => sum + member.in_flight, 0);
  const longestCallMs = Math.max(0, ...job.members.map((member) => member.oldest_running_ms ?? 0));
  const longestCall = longestCallMs >= 1000 && text.overview.longestCall(formatDuration(longestCallMs));
  return h(
    "div.figures",
    {},
    renderFigure(text.overview.backlog[job.backlog.kind], formatCount(job.backlog), "", formatTrend(job.trend)),
    renderFigure(text.overview.timeLeft, job.time_left_ms == null ? "–" : formatDuration(job.time_left_ms)),
    renderFigure(text.columns.rate, formatNumber(job.rate)),
    renderFigure(text.columns.inFlight, formatNumber(inFlightCount), "", longestCall),
    renderFigure(text.tabs.retrying, formatCount(job.retrying), job.retrying.rows ? "warn" : ""),
    renderFigure(text.tabs.parked, formatCount(job.parked), job.parked.rows ? "bad" : ""),
  );
}

/** @type {(trend: ?number) => ?string} */
function formatTrend(trend) {
  if (trend == null) return null;
  if (Math.abs(trend) < MIN_TREND) return text.overview.steady;
  return (trend > 0 ? text.overview.rising : text.overview.falling)(formatNumber(Math.abs(trend)));
}

/** @type {(progress: NonNullable<Job["progress"]>) => Element} */
function renderProgress({ done, total, percent, basis }) {
  const label = text.overview.progress(Math.floor(percent), formatNumber(done), formatNumber(total));
  const note = basis === "nodes" && text.overview.sinceNodesStarted;
  return h("label.field", { id: "progress" }, h("span", {}, label, note), h("progress", { max: 100, value: percent }));
}

/** @type {(round: Round, now: number) => Element} */
function renderRound(round, now) {
  const phase = round.rerun ? text.round.rerun : text.round.open;
  const title = round.scheduled_at ? (round.open ? phase : text.round.closed)(round.number) : text.round.none;
  return h(
    "p.row",
    { id: "round" },
    h("b", {}, title),
    round.scheduled_at > 0 &&
      h("span.dim", {}, text.round.details(formatCount(round.done), formatAge(round.scheduled_at, now))),
    h("span.end.dim", {}, formatNextRound(round, now)),
  );
}

/** @type {(round: Round, now: number) => ?string} */
function formatNextRound({ triggered, waits_for, next_at }, now) {
  if (triggered) return text.round.triggered;
  if (waits_for.length > 0) return text.round.waitsFor(waits_for.join("; "));
  return next_at === null ? null : text.round.next(formatDueTime(next_at, now));
}

/** @type {(status: Status, job: Job, seriesIndex: 0 | 1, title: string, unit: string) => Element} */
function renderChartCard(status, job, seriesIndex, title, unit) {
  const samples = status.history.flatMap(({ at, jobs }) => {
    const value = jobs[job.name]?.[seriesIndex];
    return value == null ? [] : [{ at, value }];
  });
  const chart = h(`div.color-${seriesIndex}`, {}, renderChart(samples, status.now, title));
  return renderCard(`chart-${seriesIndex}`, title, unit, chart);
}
