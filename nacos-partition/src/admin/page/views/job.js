// The selected job: its name, its buttons, its tabs and the panel of the selected tab.

/** @import {Route} from "../route.js" */
/** @import {Job, Panel, Status} from "../types.js" */

import { sendCommand } from "../commands.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { text } from "../messages/index.js";
import { createAuditPanel } from "../panels/audit.js";
import { ExplainPanel } from "../panels/explain.js";
import { FailedRowsPanel } from "../panels/failed-rows.js";
import { renderOverview } from "../panels/overview.js";
import { createRoundsPanel } from "../panels/rounds.js";
import { renderSettings } from "../panels/settings.js";
import { formatRoute } from "../route.js";
import { openCommandDialog } from "./dialog.js";
import { renderBadge, renderButton } from "./widgets.js";

/** @typedef {keyof typeof text.tabs} TabName */

/** @type {Record<TabName, (job: Job, parameters: URLSearchParams) => Panel>} */
const PANEL_FACTORIES = {
  overview: () => ({ render: renderOverview }),
  parked: (job, parameters) => new FailedRowsPanel(job, "parked", parameters),
  retrying: (job, parameters) => new FailedRowsPanel(job, "retrying", parameters),
  skipped: (job, parameters) => new FailedRowsPanel(job, "skipped", parameters),
  explain: (job, parameters) => new ExplainPanel(job, parameters),
  settings: () => ({ render: renderSettings }),
  rounds: createRoundsPanel,
  audit: createAuditPanel,
};

/** @type {?{key: string, job: Job, panel: Panel}} */
let selected = null;

export function refreshPanel() {
  selected?.panel.refresh?.(selected.job);
}

/** @type {(status: Status, job: Job, route: Route) => Element[]} */
export function renderJob(status, job, route) {
  const tabs = /** @type {TabName[]} */ (Object.keys(PANEL_FACTORIES)).filter((tab) => tab !== "rounds" || job.round);
  const tab = tabs.find((name) => name === route.tab);
  const header = renderHeader(job, tabs, tab);
  if (!tab) return [header, h("p.note.warn", {}, text.jobs.tabNotFound(route.tab))];
  const key = formatRoute(job.name, tab, Object.fromEntries(route.parameters));
  selected = { key, job, panel: selected?.key === key ? selected.panel : PANEL_FACTORIES[tab](job, route.parameters) };
  return [header, h("div", { "data-key": formatRoute(job.name, tab) }, selected.panel.render(status, job))];
}

/**
 * Its height does not depend on the job's state, so the panel below it never moves.
 * @type {(job: Job, tabs: TabName[], selectedTab?: TabName) => Element}
 */
function renderHeader(job, tabs, selectedTab) {
  const links = tabs.map((tab) => {
    const count = tab === "parked" || tab === "retrying" || tab === "skipped" ? job[tab] : null;
    return h(
      "a.tab",
      { href: formatRoute(job.name, tab), "aria-current": tab === selectedTab && "page" },
      text.tabs[tab],
      count?.rows ? h(`small.${tab === "parked" ? "toned.bad" : "dim"}`, {}, formatCount(count)) : null,
    );
  });
  const definition = text.jobs.definition(job.table, job.filter, job.due);
  return h(
    "section.card",
    { id: "job" },
    h(
      "div.title",
      {},
      h("div.line", {}, h("h2", { title: job.name }, job.name), renderBadge(job.state)),
      renderJobButtons(job),
    ),
    h("code.dim", {}, definition),
    h("nav", { id: "tabs", "aria-label": job.name }, links),
  );
}

/**
 * Pause and Resume are separate buttons, so that a repeated click or key press cannot reverse the first.
 * @type {(job: Job) => Element}
 */
function renderJobButtons({ name, paused, round }) {
  const scope = `job ${name}`;
  const isPaused = paused !== null;
  const confirmPause = () =>
    openCommandDialog({
      scope,
      title: text.pause.title(name),
      description: text.pause.description,
      confirmLabel: text.actions.pause,
      field: { label: text.pause.reason, attributes: { required: true, pattern: String.raw`.*\S.*` } },
      buildCommand: (reason) => ({ job: name, action: "pause", reason }),
    });
  const confirmTrigger = () =>
    openCommandDialog({
      scope,
      title: text.trigger.title(name),
      description: text.trigger.description,
      confirmLabel: text.actions.trigger,
      field: { label: text.trigger.time, attributes: { placeholder: "2027-01-06T02:00:00+08:00" } },
      buildCommand: (at) => ({ job: name, action: "trigger", at: at || undefined }),
    });
  const resumeJob = () => sendCommand(scope, { job: name, action: "resume" });
  return h(
    "div.row",
    {},
    round && renderButton(text.actions.trigger, confirmTrigger, { scope }),
    renderButton(text.actions.pause, confirmPause, { scope, isDisabled: isPaused }),
    renderButton(text.actions.resume, resumeJob, { scope, isDisabled: !isPaused, className: "primary" }),
  );
}
