// The addresses of the pages. Those of jobs and allocations are Nomad's, so the links that its tools print work.

import { url } from "./api.js";

export const to = {
  job: (/** @type {string} */ id, /** @type {string} */ namespace, tab = "") =>
    url`/ui/jobs/${id}@${namespace}` + (tab && `/${tab}`),
  alloc: (/** @type {string} */ id) => url`/ui/allocations/${id}`,
  node: (/** @type {string} */ id) => url`/ui/nodes/${id}`,
  service: (/** @type {string} */ name, /** @type {string} */ namespace) => url`/ui/services/${name}@${namespace}`,
  environment: (/** @type {string} */ name) => url`/ui/environments/${name}`,
};

/**
 * Shows another page, or this one afresh.
 * @param {string} address
 */
export function go(address) {
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
  scrollTo(0, 0);
}

/**
 * Has the browser leave plain clicks on links between pages to `go`.
 * @param {MouseEvent} event
 */
export function onClick(event) {
  const link = event.target instanceof Element && event.target.closest("a[href^='/ui/']");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute("href") ?? "");
}
