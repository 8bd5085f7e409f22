// The common part of the rounds and audit tabs: a list of the newest entries that can be extended.

/** @import {Job} from "../types.js" */

import { h } from "../dom.js";
import { text } from "../messages/index.js";
import { Query } from "../query.js";
import { renderButton, renderQuery } from "../views/widgets.js";

const INITIAL_LIMIT = 50;
const RELOAD_INTERVAL_MS = 3000;

/** @template {{more: boolean}} List */
export class HistoryPanel {
  /** @type {Query<List>} */
  #query;
  #route;
  #jobName;
  #renderList;
  #limit = INITIAL_LIMIT;

  /**
   * @param {string} route
   * @param {Job} job
   * @param {(list: List) => Element} renderList
   */
  constructor(route, job, renderList) {
    this.#query = new Query(route);
    this.#route = route;
    this.#jobName = job.name;
    this.#renderList = renderList;
    this.#loadList(INITIAL_LIMIT);
  }

  /** New entries would move the list, so it is not reloaded under the pointer. */
  refresh() {
    if (this.#query.isOlderThan(RELOAD_INTERVAL_MS) && !document.querySelector(`#${this.#route} tbody:hover`))
      this.#query.reload();
  }

  /** @returns {Element} */
  render() {
    return h(
      "section.card",
      { id: this.#route },
      renderQuery(this.#query, (list) => [
        this.#renderList(list),
        list.more &&
          h(
            "div",
            {},
            renderButton(text.showMore, () => this.#loadList(this.#limit * 2)),
          ),
      ]),
    );
  }

  /** @param {number} limit */
  #loadList(limit) {
    this.#limit = limit;
    this.#query.load({ job: this.#jobName, limit });
  }
}
