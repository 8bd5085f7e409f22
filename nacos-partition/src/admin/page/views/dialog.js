// A modal dialog that confirms a command, and may ask for one value.

/** @import {Attributes} from "../dom.js" */
/** @import {Command} from "../types.js" */

import { dismissResult, sendCommand } from "../commands.js";
import { h, renderForm } from "../dom.js";
import { text } from "../messages/index.js";
import { renderButton } from "./widgets.js";

/**
 * @typedef {object} DialogOptions
 * @property {string} scope As for `sendCommand`.
 * @property {string} title
 * @property {string} description
 * @property {string} confirmLabel
 * @property {{label: string, attributes: Attributes}} [field]
 * @property {(value: string) => Command} buildCommand Takes the value of `field`.
 * @property {() => unknown} [onSuccess]
 */

/**
 * The dialog stays open until the command succeeds, so that an error loses no input.
 * @param {DialogOptions} options
 */
export function openCommandDialog({ scope, title, description, confirmLabel, field, buildCommand, onSuccess }) {
  const dialog = /** @type {HTMLDialogElement} */ (
    h("dialog", { "aria-label": title, onclose: () => dialog.remove() })
  );
  const confirmButton = h("button.primary", { onclick: ignoreRepeatedClick }, confirmLabel);
  const errorRegion = h("div", { role: "alert" });

  /** @type {(fields: Record<string, string>) => Promise<void>} */
  async function submitCommand({ value = "" }) {
    confirmButton.ariaBusy = "true";
    const result = await sendCommand(scope, buildCommand(value.trim()));
    if (!result) return;
    confirmButton.ariaBusy = null;
    if (!result.isError) {
      dialog.close();
      onSuccess?.();
    } else if (dialog.open) {
      errorRegion.replaceChildren(h("p.note.bad", {}, result.title));
      dismissResult();
    }
  }

  // A click on the backdrop, such as the second of a double click, would take the focus from the input.
  dialog.addEventListener("mousedown", (event) => event.target === dialog && event.preventDefault());
  dialog.append(
    renderForm(
      "form.stack",
      {},
      submitCommand,
      h("h2", {}, title),
      h("p", {}, description),
      field &&
        h("label.field", {}, field.label, h("input", { name: "value", autocomplete: "off", ...field.attributes })),
      errorRegion,
      h(
        "div.row.end",
        {},
        renderButton(text.cancel, () => dialog.close(), { scope: "dialog" }),
        confirmButton,
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * The dialog may open under the pointer, between the two clicks of a double click.
 * @type {(event: Event) => void}
 */
function ignoreRepeatedClick(event) {
  if (/** @type {MouseEvent} */ (event).detail > 1) event.preventDefault();
}
