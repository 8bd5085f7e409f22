// The lists of jobs and of nodes.

/** @import {ClusterNode, Job, Status} from "../types.js" */

import { h } from "../dom.js";
import { formatAge, formatCompact, formatCount, formatTime } from "../format.js";
import { text } from "../messages/index.js";
import { formatRoute } from "../route.js";
import { renderBadge, renderCard, renderNodeName } from "./widgets.js";

/** @type {(status: Status, selected?: Job) => Element} */
export function renderJobList(status, selected) {
  const links = status.jobs.map((job) =>
    h(
      "a.job-link",
      { href: formatRoute(job.name), "aria-current": job === selected && "true" },
      h("span.line", {}, h("b", { title: job.name }, job.name), renderBadge(job.state)),
      h(
        "small.line.dim",
        {},
        h("span", {}, text.jobs.summary(formatCount(job.backlog), formatCompact(job.rate))),
        Boolean(job.parked.rows) && h("span.toned.bad", {}, text.jobs.parked(formatCount(job.parked))),
      ),
    ),
  );
  return renderCard("jobs", text.jobs.title, null, h("nav", { "aria-label": text.jobs.title }, links));
}

/** @type {(status: Status) => Element} */
export function renderNodeList(status) {
  const entries = status.nodes.map((node) =>
    h(
      "div",
      {},
      renderNodeName(status, node.id),
      h(
        "small.row.dim",
        {},
        renderBadge(node.state),
        formatNodeTime(node, status.now),
        node.reaches_nacos === false && h("span.toned.warn", {}, text.nodes.noNacos),
      ),
    ),
  );
  return renderCard("nodes", text.nodes.title, null, entries.length > 0 ? entries : h("p.dim", {}, text.nodes.none));
}

/** @type {(node: ClusterNode, now: number) => string} */
function formatNodeTime({ joined_at, down_since }, now) {
  return down_since
    ? text.nodes.downSince(formatTime(down_since), formatAge(down_since, now))
    : text.nodes.joined(formatAge(joined_at, now));
}
