// A job's past deployments, and the scheduler's evaluations of it.

import { withParams } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { number, short, sum } from "../../core/format.js";
import { statusLabel } from "../../core/status.js";
import { badge, when } from "../../widgets/inline.js";
import { card, loaded } from "../../widgets/layout.js";
import { placementFailures } from "../../widgets/placement-failures.js";
import { table } from "../../widgets/table.js";
import { deploymentBadge } from "./deployment.js";
import { jobRoute } from "./routes.js";

const LATEST = 25;

const total = (/** @type {Deployment} */ it, /** @type {"HealthyAllocs" | "DesiredTotal"} */ what) =>
  number(sum(Object.values(it.TaskGroups), (group) => group[what]));

/** @type {import("../../widgets/table.js").Column<Deployment>[]} */
const DEPLOYMENTS = [
  { title: "ID", class: "minor", cell: (it) => h("span.id", {}, short(it.ID)) },
  { title: "Version", cell: (it) => it.JobVersion },
  { title: "Status", cell: deploymentBadge },
  { title: "Description", class: "minor prose", cell: (it) => it.StatusDescription },
  { title: "Healthy", class: "figure", cell: (it) => `${total(it, "HealthyAllocs")}/${total(it, "DesiredTotal")}` },
  { title: "Started", class: "figure", cell: (it) => when(it.CreateTime) },
];

/** @type {import("../../widgets/table.js").Column<Evaluation>[]} */
const EVALUATIONS = [
  { title: "ID", class: "minor", cell: (it) => h("span.id", {}, short(it.ID)) },
  { title: "Cause", cell: (it) => it.TriggeredBy },
  { title: "Status", cell: (it) => badge(statusLabel(it.Status)) },
  {
    title: "Outcome",
    class: "minor prose",
    cell: (it) => placementFailures(it.FailedTGAllocs).join(" ") || it.StatusDescription,
  },
  { title: "Created", class: "figure", cell: (it) => when(it.CreateTime) },
];

/** @type {import("./page.js").Tab} */
export function history(view, job, live) {
  const latest = (/** @type {string} */ part, /** @type {any[]} */ columns) =>
    loaded(view.refetchAfter(withParams(jobRoute(job, part), { reverse: "true", per_page: LATEST }), live), (rows) =>
      table(rows, { columns, key: (/** @type {{ID: string}} */ it) => it.ID, none: "There are none." }),
    );
  return [
    card("Latest deployments", latest("/deployments", DEPLOYMENTS)),
    card("Latest evaluations", latest("/evaluations", EVALUATIONS)),
  ];
}
