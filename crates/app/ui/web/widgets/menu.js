// The bar that every page has: the sections, search, the theme and who is signed in.

import { h } from "../core/dom.js";
import { go } from "../core/links.js";
import { isDark, switchTheme } from "../core/theme.js";
import { clearSecret, secret } from "../core/token.js";
import { icon } from "./icon.js";
import { openSearch } from "./search.js";

/** @type {[string, import("./icon.js").IconName, string][]} */
const SECTIONS = [
  ["", "overview", "Overview"],
  ["jobs", "jobs", "Jobs"],
  ["allocations", "allocations", "Allocations"],
  ["nodes", "nodes", "Nodes"],
  ["services", "services", "Services"],
  ["environments", "environments", "Environments"],
  ["addons", "addons", "Add-ons"],
];

/** @param {View} view @param {string | undefined} current */
export function menu(view, current) {
  const links = SECTIONS.map(([section, picture, label]) =>
    h("a", { href: `/ui/${section}`, "aria-current": section === current && "page" }, icon(picture), label),
  );
  const theme = isDark() ? "Light theme" : "Dark theme";
  const onclick = () => {
    switchTheme();
    view.redraw();
  };
  return h(
    "header.menu",
    {},
    h("a.brand", { href: "/ui/" }, h("span.logo"), "Tarpan"),
    h(
      "button.find",
      { onclick: openSearch, "aria-label": "Search" },
      icon("search"),
      h("span", {}, "Search"),
      h("kbd", {}, "/"),
    ),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div.menu-end",
      {},
      account(view),
      h("button", { onclick, "aria-label": theme }, icon(isDark() ? "sun" : "moon"), h("span", {}, theme)),
    ),
  );
}

/**
 * Nothing, if the cluster has no access control.
 * @param {View} view
 */
function account(view) {
  /** @type {Live<{Name: string, AccessorID: string}>} */
  const self = view.refetchAfter("/v1/acl/token/self");
  if (secret()) {
    const onclick = () => {
      clearSecret();
      go(location.pathname + location.search);
    };
    const name = self.value && h("small", {}, self.value.Name || self.value.AccessorID.slice(0, 8));
    return h("button", { onclick, "aria-label": "Sign out" }, icon("key"), h("span", {}, "Sign out", name));
  }
  const needsToken = self.value?.AccessorID === "anonymous" || self.error?.status === 403 || self.error?.status === 404;
  return needsToken && h("a", { href: "/ui/sign-in", "aria-label": "Sign in" }, icon("key"), h("span", {}, "Sign in"));
}
