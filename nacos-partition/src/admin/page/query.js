// A GET request whose latest result a panel displays.

/** @import {QueryParameters} from "./api.js" */

import { callApi, formatQueryString, getErrorMessage } from "./api.js";
import { notifyChange } from "./store.js";

/** @template Result */
export class Query {
  /** @type {?Result} */
  result = null;
  /** @type {?string} */
  error = null;
  isLoading = false;
  #route;
  #url = "";
  #lastSentId = 0;
  #completedAt = 0;

  /** @param {string} route */
  constructor(route) {
    this.#route = route;
  }

  /**
   * Replaces the result. The previous one stays until the reply arrives, so that the layout does not collapse.
   * @param {QueryParameters} parameters
   * @returns {Promise<void>}
   */
  load(parameters) {
    this.#url = this.#route + formatQueryString(parameters);
    return this.reload();
  }

  /** @returns {Promise<void>} */
  async reload() {
    const requestId = ++this.#lastSentId;
    this.isLoading = true;
    const [reply] = await Promise.allSettled([callApi(this.#url)]);
    if (requestId !== this.#lastSentId) return;
    this.result = reply.status === "fulfilled" ? /** @type {Result} */ (reply.value) : null;
    this.error = reply.status === "rejected" ? getErrorMessage(reply.reason) : null;
    this.isLoading = false;
    this.#completedAt = Date.now();
    notifyChange();
  }

  /** @type {(maxAgeMs: number) => boolean} */
  isOlderThan(maxAgeMs) {
    return !this.isLoading && Date.now() - this.#completedAt > maxAgeMs;
  }
}
