// The list of services, and the status of the outside registries.

import { url } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, number } from "../core/format.js";
import { to } from "../core/links.js";
import { TONES } from "../core/status.js";
import {
  chosenEnvironment,
  environmentFilter,
  statusFilter,
  textFilter,
  textMatcher,
  toolbar,
} from "../widgets/filters.js";
import { badge, bar, tags, when } from "../widgets/inline.js";
import { card, heading, loaded, pageOf } from "../widgets/layout.js";
import { sortedTable, table } from "../widgets/table.js";

/** @param {{Healthy: number, Instances: number}} service @returns {StatusLabel} */
export function ofService({ Healthy, Instances }) {
  if (Healthy === 0) return { word: "down", tone: "bad" };
  return Healthy < Instances ? { word: "degraded", tone: "warn" } : { word: "healthy", tone: "good" };
}

/** @param {{InSync: boolean}} it @param {string} [word] */
export function syncBadge({ InSync }, word = InSync ? "in sync" : "behind") {
  return badge({ word, tone: InSync ? "good" : "warn" });
}

/** @type {import("../widgets/table.js").Column<OverviewService>[]} */
const COLUMNS = [
  {
    title: "Name",
    class: "prose",
    order: (it) => it.Name,
    cell: (it) => h("a.name", { href: to.service(it.Name, it.Namespace) }, it.Name),
  },
  { title: "Environment", class: "minor", order: (it) => it.Namespace, cell: (it) => it.Namespace },
  { title: "Status", order: (it) => TONES.indexOf(ofService(it).tone), cell: (it) => badge(ofService(it)) },
  {
    title: "Healthy",
    order: (it) => it.Healthy,
    cell: ({ Healthy, Instances }) =>
      h(
        "span.meter",
        {},
        bar(Instances, [
          [Healthy, "good"],
          [Instances - Healthy, "bad"],
        ]),
        h("span", {}, `${number(Healthy)}/${number(Instances)}`),
      ),
  },
  {
    title: "Jobs",
    class: "minor prose",
    cell: (it) =>
      h(
        "span.tags",
        {},
        it.Jobs.slice(0, 3).map((id) => h("a", { href: to.job(id, it.Namespace) }, id)),
        it.Jobs.length > 3 && "…",
      ),
  },
  { title: "Tags", class: "minor prose", cell: (it) => tags(it.Tags, 3) },
];

/** @type {import("../widgets/table.js").Column<Registry>[]} */
const REGISTRIES = [
  { title: "Name", cell: (it) => h("span.name", {}, it.Name) },
  { title: "Type", class: "minor", cell: (it) => it.Type },
  { title: "Status", cell: (it) => syncBadge(it) },
  { title: "Holds", class: "minor", cell: (it) => counted(it.Services.length, "service") },
  { title: "Last resync", class: "minor", cell: (it) => when(it.LastResync) },
  { title: "Error", class: "prose wide", cell: (it) => it.Error },
];

/** @param {View} view */
export function servicesPage(view) {
  /** @type {Live<OverviewService[]>} */
  const services = view.watch(url`/v1/overview/services?namespace=${chosenEnvironment(view)}`);
  if (services.error?.status === 403 && !view.param("namespace")) return pageOf(view, "Services", services, () => null);
  /** @type {Registry[]} */
  const registries = view.poll(url`/v1/registries?namespace=${chosenEnvironment(view)}`).value ?? [];
  const syncs = (/** @type {OverviewService} */ service) =>
    registries.map((registry) => {
      const synced = registry.Services.find((it) => it.Name === service.Name && it.Namespace === service.Namespace);
      return synced && syncBadge(synced, `${registry.Name}${synced.InSync ? "" : ": behind"}`);
    });
  /** @type {typeof COLUMNS} */
  const columns =
    registries.length > 0
      ? [...COLUMNS, { title: "Synced to", class: "minor", cell: (it) => h("span.tags", {}, syncs(it)) }]
      : COLUMNS;

  const list = loaded(services, (all) => {
    const [matches, status] = [textMatcher(view), view.param("status")];
    const shown = all.filter(
      (it) => matches(it.Name, it.Namespace, ...it.Tags) && (!status || ofService(it).word === status),
    );
    const none = all.length > 0 ? "No service matches." : "No running job has a service.";
    return sortedTable(view, "services", shown, { columns, key: (it) => `${it.Namespace}/${it.Name}`, none }, "Status");
  });
  return [
    heading(view, { title: "Services" }),
    toolbar(
      textFilter(view, "Filter services"),
      environmentFilter(view),
      statusFilter(view, (services.value ?? []).map(ofService)),
    ),
    card("", list),
    registries.length > 0 &&
      card("Registries", table(registries, { columns: REGISTRIES, key: (it) => it.Name, none: "" })),
  ];
}
