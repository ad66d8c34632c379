// Which page an address shows.

import { h } from "./core/dom.js";
import { addonsPage } from "./pages/addons.js";
import { allocationPage } from "./pages/allocation/page.js";
import { allocationsPage } from "./pages/allocations.js";
import { environmentPage } from "./pages/environment.js";
import { environmentsPage } from "./pages/environments.js";
import { jobPage } from "./pages/job/page.js";
import { jobsPage } from "./pages/jobs.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview/page.js";
import { runPage } from "./pages/run.js";
import { servicePage } from "./pages/service.js";
import { servicesPage } from "./pages/services.js";
import { signInPage } from "./pages/sign-in.js";
import { empty, heading } from "./widgets/layout.js";

/**
 * The section of the menu, the path after `/ui/`, and the page, which is given the pattern's groups. `clients`,
 * `topology` and `settings/tokens` are Nomad's names.
 * @type {[string, RegExp, (view: View, ...names: string[]) => Content][]}
 */
const ROUTES = [
  ["", /^(?:topology)?$/, overviewPage],
  ["jobs", /^jobs$/, jobsPage],
  ["jobs", /^jobs\/run$/, runPage],
  ["jobs", /^jobs\/(.+)@([^@/]+)(?:\/([^/]+))?$/, jobPage],
  ["jobs", /^jobs\/([^/]+)$/, (view, id) => jobPage(view, id, view.param("namespace") || "default", "")],
  ["allocations", /^allocations$/, allocationsPage],
  ["allocations", /^allocations\/([^/]+)(?:\/([^/]+)(?:\/logs)?)?$/, allocationPage],
  ["nodes", /^(?:nodes|clients)$/, nodesPage],
  ["nodes", /^(?:nodes|clients)\/([^/]+)$/, nodePage],
  ["services", /^services$/, servicesPage],
  ["services", /^services\/(.+)@([^@/]+)$/, servicePage],
  ["environments", /^environments$/, environmentsPage],
  ["environments", /^environments\/([^/]+)$/, environmentPage],
  ["addons", /^addons$/, addonsPage],
  ["sign-in", /^(?:sign-in|settings\/tokens)$/, signInPage],
];

/** @param {string} pathname @returns {{section?: string, page: (view: View) => Content}} */
export function route(pathname) {
  const path = pathname.replace(/^\/ui\/?|\/$/g, "");
  for (const [section, pattern, page] of ROUTES) {
    const names = pattern
      .exec(path)
      ?.slice(1)
      .map((name) => unescaped(name ?? ""));
    if (names) return { section, page: (view) => page(view, ...names) };
  }
  const back = h("a", { href: "/ui/" }, "Go to the overview");
  return { page: (view) => [heading(view, { title: "No such page" }), empty("Nothing has this address. ", back)] };
}

/** @param {string} name */
function unescaped(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}
