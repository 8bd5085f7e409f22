// The entry point: polls the status, and renders the page after each change.

import { patchChildren } from "./dom.js";
import { language } from "./messages/index.js";
import { refreshStatus, store, subscribeToChanges } from "./store.js";
import { refreshPanel } from "./views/job.js";
import { renderPage } from "./views/page.js";

const POLL_INTERVAL_MS = 1000;

const root = document.body.appendChild(document.createElement("div"));

function updatePage() {
  const focused = document.activeElement;
  patchChildren(root, renderPage());
  const fallback = root.querySelector("[data-focus-fallback]");
  if (focused?.isConnected === false && fallback instanceof HTMLElement) fallback.focus({ preventScroll: true });
}

document.documentElement.lang = language;
subscribeToChanges(updatePage);
addEventListener("hashchange", updatePage);
// The data's age advances while a request hangs.
setInterval(updatePage, POLL_INTERVAL_MS);
updatePage();

for (;;) {
  if (!document.hidden && !store.needsToken) {
    await refreshStatus();
    refreshPanel();
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
}
