// The frame of the page: header, login form, columns and notices.

/** @import {Child} from "../dom.js" */
/** @import {Status} from "../types.js" */

import { getToken } from "../api.js";
import { dismissResult, getDisplayedResult } from "../commands.js";
import { h, renderForm } from "../dom.js";
import { formatAge } from "../format.js";
import { text } from "../messages/index.js";
import { parseRoute } from "../route.js";
import { signIn, signOut, store } from "../store.js";
import { renderJob } from "./job.js";
import { renderJobList, renderNodeList } from "./sidebar.js";
import { renderButton } from "./widgets.js";

/** Beyond this age of the status, the header shows the age in place of "live". */
const MAX_LIVE_AGE_MS = 3000;

/** @returns {Element[]} */
export function renderPage() {
  const { status, needsToken } = store;
  return [
    h(
      "header",
      {},
      h("span.logo", { "aria-hidden": "true" }, h("i"), h("i"), h("i"), h("i")),
      h("h1", {}, "nacos-partition"),
      !needsToken && renderConnectionBadge(),
      !needsToken && getToken() !== null && renderButton(text.login.signOut, () => signOut(null)),
    ),
    needsToken
      ? renderLoginForm()
      : h(store.error === null ? "main" : "main.stale", {}, status && renderColumns(status)),
    // Notices are overlays, so that they move nothing under the pointer.
    h(
      "div",
      { id: "notices" },
      h("div", { role: "alert" }, !needsToken && store.error && h("p.notice.bad", { id: "fault" }, store.error)),
      h("div", { role: "status" }, !needsToken && renderCommandResult()),
    ),
  ];
}

/** @returns {Element} */
function renderConnectionBadge() {
  const isLive = store.error === null && Date.now() - store.receivedAt <= MAX_LIVE_AGE_MS;
  const attributes = { id: "connection" };
  if (isLive) return h("span.badge.good", attributes, text.connection.live);
  const selector = `span.badge.${store.error === null ? "warn" : "bad"}`;
  if (store.status) return h(selector, attributes, text.connection.updated(formatAge(store.receivedAt, Date.now())));
  return h(selector, attributes, store.error === null ? text.connection.connecting : text.connection.noData);
}

/** @returns {Element} */
function renderLoginForm() {
  return renderForm(
    "form.card",
    { id: "login" },
    ({ token = "" }) => signIn(token.trim()),
    h("h2", {}, h("label", { for: "token" }, text.login.title)),
    h("p.dim", {}, text.login.hint),
    h("input", {
      id: "token",
      name: "token",
      type: "password",
      required: true,
      autofocus: true,
      "data-focus-fallback": true,
    }),
    h("button.primary", {}, text.login.signIn),
    h("div", { role: "alert" }, store.error && h("p.note.bad", {}, store.error)),
  );
}

/** @type {(status: Status) => Element[]} */
function renderColumns(status) {
  const route = parseRoute(location.hash);
  const job = route.job ? status.jobs.find(({ name }) => name === route.job) : status.jobs[0];
  const problem = route.job ? text.jobs.notFound(route.job) : text.jobs.none;
  return [
    renderJobList(status, job),
    h(
      "div.stack",
      { id: "content", tabindex: -1, "data-focus-fallback": true },
      job ? renderJob(status, job, route) : h("p.note.warn", {}, problem),
    ),
    renderNodeList(status),
  ];
}

/** @returns {Child} */
function renderCommandResult() {
  const result = getDisplayedResult();
  return (
    result &&
    h(
      `div.notice.${result.isError ? "bad" : "good"}`,
      { id: "toast" },
      h("p", {}, h("b", {}, result.title), " ", h("span", { lang: "en" }, result.detail)),
      renderButton(text.close, dismissResult),
    )
  );
}
