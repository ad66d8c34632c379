// What is wrong or under way, worst first.

import { h } from "../../core/dom.js";
import { compare, counted, number } from "../../core/format.js";
import { to } from "../../core/links.js";
import { TONES, ofJob, ofNode } from "../../core/status.js";
import { icon } from "../../widgets/icon.js";
import { badge, jobLink, sentence } from "../../widgets/inline.js";

const MAX_JOBS = 8;
const MAX_NAMED_NODES = 3;

/** @type {Record<string, string>} */
const NODE_STATES = {
  down: "Heartbeats have stopped, and the work is placed elsewhere.",
  disconnected: "Heartbeats have stopped. The work may still be running.",
  draining: "The work is being moved to other nodes.",
  ineligible: "No new work is placed there.",
};

/** @typedef {{key: string, statusLabel: StatusLabel, subject: Content, text: Content}} Item */

/** @param {OverviewJob[]} jobs @param {OverviewNode[]} nodes @param {Registry[]} registries */
export function attention(jobs, nodes, registries) {
  const rank = (/** @type {StatusLabel} */ it) => TONES.indexOf(it.tone);
  const withFindings = jobs.filter((job) => job.Finding && ofJob(job).tone !== "idle");
  withFindings.sort((a, b) => rank(ofJob(a)) - rank(ofJob(b)) || compare(a.ID, b.ID));
  const items = [
    ...nodeItems(nodes),
    ...registries.flatMap(registryItems),
    ...withFindings.slice(0, MAX_JOBS).map(jobItem),
  ];
  if (items.length === 0) return h("p.empty.calm", {}, icon("check"), "Nothing needs attention.");

  const rows = items
    .sort((a, b) => rank(a.statusLabel) - rank(b.statusLabel))
    .map(({ key, statusLabel, subject, text }) =>
      h("li", { key }, h("div.line", {}, h("span", {}, subject), badge(statusLabel)), h("p.muted", {}, text)),
    );
  const rest = withFindings.length - MAX_JOBS;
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
  return { key: `${job.Namespace}/${job.ID}`, statusLabel: ofJob(job), subject: jobLink(job.ID, job.Namespace), text };
}

/** @param {OverviewNode[]} nodes @returns {Item[]} */
function nodeItems(nodes) {
  const unhealthy = nodes.filter((node) => ofNode(node).tone !== "good");
  return Object.entries(NODE_STATES).flatMap(([word, text]) => {
    const matching = unhealthy.filter((node) => ofNode(node).word === word);
    const item = (/** @type {string} */ key, /** @type {string} */ href, /** @type {string} */ label) => {
      return { key, statusLabel: ofNode(matching[0]), subject: h("a.name", { href }, label), text };
    };
    if (matching.length > MAX_NAMED_NODES) {
      return [item(word, `/ui/nodes?status=${word}`, `${number(matching.length)} nodes`)];
    }
    return matching.map((node) => item(node.ID, to.node(node.ID), `Node ${node.Name}`));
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
  return [{ key: `registry ${Name}`, statusLabel: { word: "failing", tone: "bad" }, subject, text }];
}
