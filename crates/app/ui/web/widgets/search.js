// Finds a job, node, service, environment or allocation by a part of its name or the start of its id.

import { asApiError, call } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { short } from "../core/format.js";
import { go, to } from "../core/links.js";
import { openDialog } from "./action.js";

const MAX_HITS_PER_KIND = 6;
const TYPING_MS = 120;

/** @typedef {{kind: string, name: string, place: string, href: string}} Hit */

/**
 * How each kind of match becomes a hit.
 * @type {Record<string, (id: string, scope: string[]) => Hit>}
 */
const KINDS = {
  jobs: (name, [namespace, id]) => ({ kind: "job", name, place: namespace, href: to.job(id, namespace) }),
  nodes: (name, [id]) => ({ kind: "node", name, place: short(id), href: to.node(id) }),
  namespaces: (name) => ({ kind: "environment", name, place: "", href: to.environment(name) }),
  services: (name, [namespace]) => ({ kind: "service", name, place: namespace, href: to.service(name, namespace) }),
  images: (name, [namespace, id]) => ({ kind: "image", name, place: id, href: to.job(id, namespace) }),
};

/** @param {string} text @returns {Promise<Hit[]>} */
async function find(text) {
  const fuzzy = (/** @type {string} */ Context) => call("PUT", "/v1/search/fuzzy?namespace=*", { Text: text, Context });
  const prefix = (/** @type {string} */ Context) => call("PUT", "/v1/search?namespace=*", { Prefix: text, Context });
  const asked = ["jobs", "nodes", "namespaces"].map(fuzzy);
  if (/^[\da-f-]+$/.test(text)) asked.push(prefix("allocs"), prefix("nodes"));
  // A token may be allowed some of these and not others.
  const answers = await Promise.allSettled(asked);
  if (answers.every((answer) => answer.status === "rejected")) await asked[0];
  return answers.flatMap((answer) => {
    const matches = answer.status === "fulfilled" ? Object.entries(answer.value.Matches) : [];
    return matches.flatMap(([kind, found]) =>
      (found ?? []).slice(0, MAX_HITS_PER_KIND).flatMap((/** @type {any} */ it) => hit(kind, it)),
    );
  });
}

/** @param {string} kind @param {string | {ID: string, Scope?: string[]}} match @returns {Hit[]} */
function hit(kind, match) {
  if (typeof match !== "string") return kind in KINDS ? [KINDS[kind](match.ID, match.Scope ?? [])] : [];
  const [word, href] = kind === "allocs" ? ["allocation", to.alloc(match)] : ["node", to.node(match)];
  return [{ kind: word, name: match, place: "", href }];
}

export function openSearch() {
  const dialog = openDialog("Search", "search");
  const HINT = "Jobs, nodes, services, images and environments by name; allocations by id.";
  let state = { hits: /** @type {Hit[]} */ ([]), at: 0, note: HINT };
  let [latest, timer] = ["", 0];

  const search = async () => {
    const text = latest;
    const next = { hits: /** @type {Hit[]} */ ([]), at: 0, note: text.length < 2 ? HINT : "Nothing matches." };
    try {
      if (text.length >= 2) next.hits = await find(text);
    } catch (error) {
      next.note = asApiError(error).message;
    }
    if (text === latest) state = next;
    draw();
  };
  const oninput = (/** @type {any} */ event) => {
    latest = event.target.value.trim();
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_MS);
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const { hits, at } = state;
    const step = event.key === "ArrowDown" ? 1 : event.key === "ArrowUp" ? -1 : 0;
    if (hits.length === 0 || (step === 0 && event.key !== "Enter")) return;
    event.preventDefault();
    if (step === 0) return go(hits[at].href);
    state.at = (at + step + hits.length) % hits.length;
    draw();
    dialog.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  };
  const draw = () => {
    const options = state.hits.map(({ kind, name, place, href }, at) => {
      const props = { href, id: `hit-${at}`, role: "option", tabindex: -1, "aria-selected": `${at === state.at}` };
      return h("a", props, h("span.tag", {}, kind), h("span.name", {}, name), h("span.muted", {}, place));
    });
    const roles = {
      role: "combobox",
      "aria-controls": "hits",
      "aria-expanded": "true",
      "aria-activedescendant": `hit-${state.at}`,
    };
    render(dialog, [
      h("input", {
        ...roles,
        placeholder: "Search the cluster",
        "aria-label": "Search the cluster",
        oninput,
        onkeydown,
      }),
      h("div", { id: "hits", role: "listbox" }, options.length > 0 ? options : h("p.empty", {}, state.note)),
    ]);
  };
  draw();
  dialog.showModal();
}
