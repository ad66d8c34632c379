// What is wrong or under way, worst first.

import { h } from "../../core/dom.js";
import { compare, counted, number } from "../../core/format.js";
import { to } from "../../core/links.js";
import { TONES, ofJob, ofNode } from "../../core/standing.js";
import { icon } from "../../widgets/icon.js";
import { badge, jobLink, sentence } from "../../widgets/marks.js";

const MOST_JOBS = 8;
const MOST_NODES_NAMED = 3;

/** @type {Record<string, string>} */
const NODE_STATES = {
  down: "Heartbeats have stopped, and the work is placed elsewhere.",
  disconnected: "Heartbeats have stopped. The work may still be running.",
  draining: "The work is being moved to other nodes.",
  ineligible: "No new work is placed there.",
};

/** @typedef {{key: string, standing: Standing, subject: Content, text: Content}} Item */

/** @param {OverviewJob[]} jobs @param {OverviewNode[]} nodes @param {Registry[]} registries */
export function attention(jobs, nodes, registries) {
  const rank = (/** @type {Standing} */ it) => TONES.indexOf(it.tone);
  const troubled = jobs.filter((job) => job.Finding && ofJob(job).tone !== "idle");
  troubled.sort((a, b) => rank(ofJob(a)) - rank(ofJob(b)) || compare(a.ID, b.ID));
  const items = [...nodeItems(nodes), ...registries.flatMap(registryItems), ...troubled.slice(0, MOST_JOBS).map(jobItem)];
  if (items.length === 0) return h("p.empty.calm", {}, icon("check"), "Nothing needs attention.");

  const rows = items
    .sort((a, b) => rank(a.standing) - rank(b.standing))
    .map(({ key, standing, subject, text }) =>
      h("li", { key }, h("div.line", {}, h("span", {}, subject), badge(standing)), h("p.muted", {}, text)),
    );
  const rest = troubled.length - MOST_JOBS;
  return h(
    "ul.items",
    {},
    rows,
    rest > 0 && h("li", {}, h("a", { href: "/ui/jobs" }, `and ${counted(rest, "more job")}`)),
  );
}

/** @param {OverviewJob} job @returns {Item} */
function jobItem(job) {
  const text = [job.Periodic && "Its latest launch: ", sentence(job.Finding?.Message ?? "")];
  return { key: `${job.Namespace}/${job.ID}`, standing: ofJob(job), subject: jobLink(job.ID, job.Namespace), text };
}

/** @param {OverviewNode[]} nodes @returns {Item[]} */
function nodeItems(nodes) {
  const unwell = nodes.filter((node) => ofNode(node).tone !== "good");
  return Object.entries(NODE_STATES).flatMap(([word, text]) => {
    const such = unwell.filter((node) => ofNode(node).word === word);
    const item = (/** @type {string} */ key, /** @type {string} */ href, /** @type {string} */ label) => {
      return { key, standing: ofNode(such[0]), subject: h("a.name", { href }, label), text };
    };
    if (such.length > MOST_NODES_NAMED) return [item(word, `/ui/nodes?status=${word}`, `${number(such.length)} nodes`)];
    return such.map((node) => item(node.ID, to.node(node.ID), `Node ${node.Name}`));
  });
}

/**
 * One that is only behind catches up by itself, and is left out.
 * @param {Registry} registry
 * @returns {Item[]}
 */
function registryItems({ Name, Error: error, Services }) {
  const stuck = Services.find((it) => !it.InSync && it.LastError);
  const text = error || (stuck && `Service ${stuck.Name}: ${stuck.LastError}`);
  if (!text) return [];
  const subject = h("a.name", { href: "/ui/services" }, `Registry ${Name}`);
  return [{ key: `registry ${Name}`, standing: { word: "failing", tone: "bad" }, subject, text }];
}
