// The cluster's latest status, and the state of the connection to the node.

/** @import {Status} from "./types.js" */

import { callApi, getErrorMessage, getToken, setToken, UnauthorizedError } from "./api.js";
import { text } from "./messages/index.js";

const HISTORY_MS = 15 * 60 * 1000;
/** `admin.token` is ASCII, and `fetch` throws for a header value outside Latin-1. */
const TOKEN_PATTERN = /^[ -~]+$/;

export const store = {
  /** @type {?Status} */
  status: null,
  /** The browser's time at which `status` was received. */
  receivedAt: 0,
  /** @type {?string} Why the latest request for the status failed. */
  error: null,
  needsToken: false,
};

const changes = new EventTarget();
let lastSentId = 0;
let lastAppliedId = 0;

/** @type {(listener: () => void) => void} */
export const subscribeToChanges = (listener) => changes.addEventListener("change", listener);

/** Has the page rendered again. Call it after changing any state that a view reads. */
export function notifyChange() {
  changes.dispatchEvent(new Event("change"));
}

/** @returns {Promise<void>} */
export async function refreshStatus() {
  const requestId = ++lastSentId;
  const [result] = await Promise.allSettled([callApi(`status?since=${store.status?.now ?? 0}`)]);
  // A slow reply must not replace a later one, or restore the data after a sign-out.
  if (requestId < lastAppliedId) return;
  lastAppliedId = requestId;
  if (result.status === "fulfilled") applyStatus(/** @type {Status} */ (result.value));
  else if (result.reason instanceof UnauthorizedError) signOut(getToken() && result.reason.message);
  else store.error = getErrorMessage(result.reason);
  notifyChange();
}

/** @type {(status: Status) => void} */
function applyStatus(status) {
  const firstNewAt = status.history[0]?.at ?? Infinity;
  const retained = (store.status?.history ?? []).filter(({ at }) => at > status.now - HISTORY_MS && at < firstNewAt);
  store.status = { ...status, history: [...retained, ...status.history] };
  store.receivedAt = Date.now();
  store.error = null;
  store.needsToken = false;
}

/** @type {(token: string) => Promise<void>} */
export async function signIn(token) {
  if (!TOKEN_PATTERN.test(token)) return signOut(text.login.notAscii);
  setToken(token);
  await refreshStatus();
}

/**
 * Discards the token and the data.
 * @param {?string} error The message for the login form.
 */
export function signOut(error) {
  setToken(null);
  lastAppliedId = ++lastSentId;
  store.status = null;
  store.error = error;
  store.needsToken = true;
  notifyChange();
}
