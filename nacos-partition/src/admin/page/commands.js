// Sends the operator's commands, and holds their busy state and latest result.

/** @import {Command} from "./types.js" */

import { callApi, getErrorMessage } from "./api.js";
import { text } from "./messages/index.js";
import { notifyChange, refreshStatus } from "./store.js";

/** @typedef {{isError: boolean, title: string, detail: string}} CommandResult */

const SUCCESS_DISPLAY_MS = 6000;

/** @type {Set<string>} */
const busyScopes = new Set();
/** @type {?CommandResult} */
let displayedResult = null;

/** @type {(scope: string) => boolean} */
export const isBusy = (scope) => busyScopes.has(scope);

/** @type {() => ?CommandResult} */
export const getDisplayedResult = () => displayedResult;

export function dismissResult() {
  displayedResult = null;
  notifyChange();
}

/**
 * Sends `command`, unless another one of the same `scope` is in flight. An error is displayed until it is dismissed.
 * @param {string} scope Identifies the controls that are busy meanwhile.
 * @param {Command} command
 * @returns {Promise<?CommandResult>} `null` if it was not sent.
 */
export async function sendCommand(scope, command) {
  if (busyScopes.has(scope)) return null;
  busyScopes.add(scope);
  notifyChange();
  /** @type {CommandResult} */
  let result;
  try {
    const { message } = /** @type {{message: string}} */ (await callApi("steer", command));
    result = { isError: false, title: text.commandSucceeded[command.action], detail: message };
    // The controls stay busy until the status shows the command's effect.
    await refreshStatus();
    setTimeout(() => displayedResult === result && dismissResult(), SUCCESS_DISPLAY_MS);
  } catch (error) {
    result = { isError: true, title: getErrorMessage(error), detail: "" };
  }
  busyScopes.delete(scope);
  displayedResult = result;
  // Deferred, so that the caller's own state changes in the same frame.
  setTimeout(notifyChange);
  return result;
}
