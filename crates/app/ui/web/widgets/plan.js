// What the scheduler would do with a job.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { diffLines } from "./diff.js";
import { badge, when } from "./inline.js";
import { notice, padded } from "./layout.js";
import { placementFailures } from "./placement-failures.js";

/** @type {[string, string, Tone][]} */
const UPDATE_KINDS = [
  ["Place", "to create", "good"],
  ["Canary", "as canary", "busy"],
  ["InPlaceUpdate", "to update in place", "busy"],
  ["DestructiveUpdate", "to replace", "warn"],
  ["Migrate", "to move", "warn"],
  ["Stop", "to stop", "bad"],
  ["Preemptions", "of other jobs to evict", "bad"],
  ["Ignore", "unchanged", "idle"],
];

/** @param {Plan} plan */
export function planReport(plan) {
  const groups = Object.entries(plan.Annotations.DesiredTGUpdates).map(([name, counts]) => {
    const updates = UPDATE_KINDS.filter(([key]) => counts[key] > 0).map(([key, text, tone]) =>
      badge({ word: `${number(counts[key])} ${text}`, tone }),
    );
    return h("div.line", {}, h("span.name", {}, name), h("span.tags", {}, updates));
  });
  const problems = placementFailures(plan.FailedTGAllocs);
  if (plan.WaitingFor?.length) problems.push(`It would wait for ${plan.WaitingFor.join(", ")}.`);
  const summary = plan.NextPeriodicLaunch
    ? ["Its first launch would be ", when(plan.NextPeriodicLaunch), "."]
    : "Everything fits.";
  return [
    padded(
      problems.length > 0 ? problems.map((text) => notice("warn", text)) : notice("good", summary),
      plan.Warnings && notice("warn", h("pre", {}, plan.Warnings)),
      groups,
    ),
    plan.Diff.Type === "Added" ? h("p.empty", {}, "The job is new.") : diffLines(plan.Diff),
  ];
}
