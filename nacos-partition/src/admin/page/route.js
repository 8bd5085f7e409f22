// The URL fragment, `#JOB/TAB?PARAMETERS`, which selects what the page shows.

/** @import {QueryParameters} from "./api.js" */

import { formatQueryString } from "./api.js";

/** @typedef {{job: string, tab: string, parameters: URLSearchParams}} Route */

/** @type {(fragment: string) => Route} */
export function parseRoute(fragment) {
  const [, job = "", tab = "", query = ""] = /^#?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(fragment) ?? [];
  return { job: decodeJobName(job), tab: tab || "overview", parameters: new URLSearchParams(query) };
}

/** @type {(encoded: string) => string} */
function decodeJobName(encoded) {
  try {
    return decodeURIComponent(encoded);
  } catch {
    // A malformed escape is reported as an unknown job.
    return encoded;
  }
}

/** @type {(job: string, tab?: string, parameters?: QueryParameters) => string} */
export function formatRoute(job, tab = "overview", parameters = {}) {
  return `#${encodeURIComponent(job)}${tab === "overview" ? "" : `/${tab}`}${formatQueryString(parameters)}`;
}
