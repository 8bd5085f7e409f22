// The settings tab: each tuning option's value and source, and `tune`.

/** @import {Job, Setting, Status} from "../types.js" */

import { sendCommand } from "../commands.js";
import { h } from "../dom.js";
import { text } from "../messages/index.js";
import { openCommandDialog } from "../views/dialog.js";
import { getLabel, renderButton, renderNodeName, renderNote, renderTable } from "../views/widgets.js";

const SCOPE = "settings";

/** @type {(status: Status, job: Job) => Element} */
export function renderSettings(status, { name: job, settings, setting_problems }) {
  // An option has several entries if the nodes disagree on it.
  const rows = [...Map.groupBy(settings, ({ name }) => name)].map(([name, entries]) => [
    h("code", {}, name),
    entries.map((entry) => renderValue(status, entry)),
    h("div.actions", { role: "group", "aria-label": name }, renderSettingButtons(job, name, entries)),
  ]);
  const confirmReset = () =>
    openCommandDialog({
      scope: SCOPE,
      title: text.settings.resetAllTitle(job),
      description: text.settings.resetAllDescription,
      confirmLabel: text.settings.resetAll,
      buildCommand: () => ({ job, action: "tune", reset: true }),
    });
  const { columns } = text;
  return h(
    "section.card",
    { id: "settings" },
    h(
      "div.toolbar",
      {},
      h("p.dim", {}, text.settings.hint),
      renderButton(text.settings.resetAll, confirmReset, { scope: SCOPE }),
    ),
    h(
      "div.stack",
      {},
      setting_problems.map((problem) => renderNote("warn", problem)),
    ),
    rows.length > 0
      ? renderTable(
          [
            [columns.option, "heading"],
            [columns.value, "heading.wide"],
            [columns.action, "heading"],
          ],
          rows,
        )
      : h("p.dim", {}, text.settings.none),
  );
}

/** @type {(status: Status, setting: Setting) => Element} */
function renderValue(status, { value, source, nodes }) {
  return h(
    "p.row",
    {},
    h("code", {}, value ?? text.none),
    h(`span.badge.${source === "tune" ? "warn" : ""}`, {}, getLabel(text.settings.sources, source)),
    nodes.map((node) => renderNodeName(status, node)),
  );
}

/** @type {(job: string, name: string, entries: Setting[]) => Element[]} */
function renderSettingButtons(job, name, entries) {
  const editValue = () =>
    openCommandDialog({
      scope: SCOPE,
      title: text.settings.editTitle(name, job),
      description: text.settings.editDescription,
      confirmLabel: text.settings.apply,
      field: { label: name, attributes: { value: entries[0]?.value, required: true } },
      buildCommand: (value) => ({ job, action: "tune", values: { [name]: value } }),
    });
  const resetValue = () => sendCommand(SCOPE, { job, action: "tune", values: { [name]: "" } });
  const isTuned = entries.some(({ source }) => source === "tune");
  return [
    renderButton(text.settings.edit, editValue, { scope: SCOPE }),
    renderButton(text.settings.reset, resetValue, { scope: SCOPE, isDisabled: !isTuned }),
  ];
}
