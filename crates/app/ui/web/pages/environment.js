// One environment: its quota, its jobs and its workers.

import { call, url } from "../core/api.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { statusLabel } from "../core/status.js";
import { actionButton, helpText } from "../widgets/action.js";
import { badge, stat, utilization, when } from "../widgets/inline.js";
import { jobTable } from "../widgets/job-table.js";
import { card, heading, loaded, notice, pageOf } from "../widgets/layout.js";
import { table } from "../widgets/table.js";
import { MEASURES, ofEnvironment } from "./environments.js";

/** @type {import("../widgets/table.js").Column<Environment["Workers"][number]>[]} */
const WORKERS = [
  { title: "Name", cell: (it) => h("span.name", {}, it.Name) },
  { title: "State", cell: (it) => badge(statusLabel(it.State)) },
  { title: "Restarts", class: "figure", cell: (it) => number(it.Restarts) },
  { title: "Last error", class: "prose wide", cell: (it) => it.LastError },
];

/** @param {View} view @param {string} name */
export function environmentPage(view, name) {
  /** @type {Live<Environment>} */
  const live = view.poll(url`/v1/environment/${name}`);
  return pageOf(view, name, live, (environment) => {
    const { Description, ExpiresAt, Life, Progress, Quota, Usage, Workers } = environment;
    const figures = MEASURES.map(([label, what, format]) =>
      Quota[what] > 0
        ? utilization(`${label}, of the quota`, Usage[what], Quota[what], format)
        : stat(label, format(Usage[what]), "no quota"),
    );
    const jobs = view.watchChanges(url`/v1/overview/jobs?namespace=${name}`);
    return [
      heading(view, {
        title: name,
        above: [["Environments", "/ui/environments"]],
        beside: badge(ofEnvironment(environment)),
        below: Description,
        actions: [
          h("a.button", { href: url`/ui/addons?namespace=${name}` }, "Add-ons"),
          Life === "alive" && suspendButton(environment),
        ],
      }),
      Life === "alive"
        ? ExpiresAt && notice("busy", "It will be destroyed ", when(ExpiresAt), ".")
        : notice("warn", "It is being destroyed. ", Progress),
      h("div.stats", {}, figures),
      card(
        "Jobs",
        loaded(jobs, (all) =>
          jobTable(view, all, { none: "It has no jobs.", first: "Status", without: "Environment" }),
        ),
      ),
      card("Workers", table(Workers, { columns: WORKERS, key: (it) => it.Name, none: "None is running." })),
    ];
  });
}

/** @param {Environment} environment */
function suspendButton({ Name, Suspended }) {
  const label = Suspended ? "Resume" : "Suspend";
  return actionButton({
    label,
    look: Suspended ? "primary" : "danger",
    question: `${label} ${Name}?`,
    detail: helpText(Suspended ? "Its jobs run again." : "All its allocations stop. Its jobs and variables are kept."),
    run: () => call("PUT", url`/v1/environment/${Name}`, { Suspended: !Suspended }),
    done: Suspended ? `Resumed ${Name}.` : `Suspended ${Name}.`,
  });
}
