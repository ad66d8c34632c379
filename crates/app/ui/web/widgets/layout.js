// The layout elements of pages.

import { h } from "../core/dom.js";
import { secret } from "../core/token.js";
import { signInForm } from "./sign-in-form.js";

/**
 * @param {View} view
 * @param {{title: string, above?: [string, string][], beside?: Content, below?: Content, actions?: Content}} parts
 *   `above` has the label and address of each page that leads here
 */
export function heading(view, { title, above = [], beside, below, actions }) {
  view.title = title;
  const crumbs = above.map(([label, href]) => h("a", { href }, label));
  return h(
    "div.heading",
    {},
    above.length > 0 && h("nav.crumbs", { "aria-label": "Breadcrumbs" }, crumbs),
    h("div.heading-row", {}, h("div.title", {}, h("h1", {}, title), beside), h("div.actions", {}, actions)),
    below && h("p.muted", {}, below),
  );
}

/** @param {string} title @param {Content} body @param {Content} [actions] */
export function card(title, body, actions) {
  const top = title && h("div.card-top", {}, h("h2", {}, title), h("div.actions", {}, actions));
  return h("section.card", { "aria-label": title || null }, top, body);
}

/** @param {Content[]} content */
export function padded(...content) {
  return h("div.padded", {}, content);
}

/** @param {Content[]} content */
export function empty(...content) {
  return h("p.empty", {}, content);
}

/** @param {Tone} tone @param {Content[]} content */
export function notice(tone, ...content) {
  return h("div.notice", { class: tone }, content);
}

/**
 * Names with values. A pair without a value is left out.
 * @param {[string, Content][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {{label: string, href: string, isCurrent: boolean}[]} entries */
export function tabs(entries) {
  const links = entries.map(({ label, href, isCurrent }) =>
    h("a", { href, "aria-current": isCurrent && "page" }, label),
  );
  return h("nav.tabs", { "aria-label": "Views" }, links);
}

/**
 * The content once the answer is there, and until then the reason why it is not.
 * @template T
 * @param {Live<T>} live
 * @param {(value: T) => Content} content
 * @returns {Content}
 */
export function loaded(live, content) {
  if (live.value !== undefined) return content(live.value);
  if (!live.error) return h("p.empty.loading", { "aria-busy": "true" }, "Loading…");
  const message = live.error.message;
  return h("p.empty", { role: "alert" }, message.charAt(0).toUpperCase() + message.slice(1));
}

/**
 * The same for the response that a whole page depends on. If it needs a token, the page is the form to give one.
 * @template T
 * @param {View} view
 * @param {string} title
 * @param {Live<T>} live
 * @param {(value: T) => Content} content
 */
export function pageOf(view, title, live, content) {
  if (live.value !== undefined) return content(live.value);
  if (live.error?.status === 403) return signInForm(view, secret() ? live.error.message : "");
  return [heading(view, { title }), card("", loaded(live, content))];
}
