// The HTTP client for the node that served the page.

import { text } from "./messages/index.js";

/** @typedef {Record<string, string | number | null | undefined>} QueryParameters */

const API_URL = new URL("../api/", import.meta.url);
const REQUEST_TIMEOUT_MS = 15_000;
/** Each mount path of an origin has its own token. */
const TOKEN_STORAGE_KEY = `nacos-partition token ${API_URL.pathname}`;

/** The node requires a token, or has refused the stored one. */
export class UnauthorizedError extends Error {}

/** @type {() => ?string} */
export const getToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY);

/** @type {(token: ?string) => void} */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  else sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** @type {(error: unknown) => string} */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Omits the parameters that are `null` or `undefined`.
 * @type {(parameters: QueryParameters) => string}
 */
export function formatQueryString(parameters) {
  const entries = Object.entries(parameters).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]]));
  return entries.length > 0 ? `?${new URLSearchParams(entries)}` : "";
}

/**
 * Calls an API route. The message of any error that it throws is translated plain text.
 * @param {string} route Relative to `/api/`, with its query string.
 * @param {object} [body] If present, the request is a POST.
 * @returns {Promise<unknown>}
 */
export async function callApi(route, body) {
  const token = getToken();
  let response;
  let content;
  try {
    response = await fetch(new URL(route, API_URL), {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    content = await response.text();
  } catch {
    throw buildTransportError(text.errors.noAnswer, body);
  }
  if (response.status === 401) throw new UnauthorizedError(text.login.refused);
  // The node replies with JSON, or with an error in plain text. Other content comes from a proxy.
  const contentType = response.headers.get("Content-Type") ?? "";
  if (response.ok && contentType.startsWith("application/json")) return JSON.parse(content);
  if (!response.ok && contentType.startsWith("text/plain")) {
    // A 5xx may follow the command's commit, and some proxies also send theirs as plain text.
    const suffix = body && response.status >= 500 ? `. ${text.errors.unknownOutcome}` : "";
    throw new Error(text.errors.failed(content.trim() + suffix));
  }
  throw buildTransportError(text.errors.proxy(response.status), body);
}

/** @type {(message: string, body?: object) => Error} */
function buildTransportError(message, body) {
  return new Error(body ? `${message} ${text.errors.unknownOutcome}` : message);
}
