// One service: its instances, and its state in each outside registry.

import { url } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, number } from "../core/format.js";
import { badge, when } from "../widgets/inline.js";
import { instanceTable } from "../widgets/instance-table.js";
import { card, heading, pageOf } from "../widgets/layout.js";
import { table } from "../widgets/table.js";
import { ofService, syncBadge } from "./services.js";

/** @type {import("../widgets/table.js").Column<SyncedService & {registry: string}>[]} */
const COLUMNS = [
  { title: "Registry", cell: (it) => h("span.name", {}, it.registry) },
  { title: "Status", cell: (it) => syncBadge(it) },
  { title: "Instances", class: "minor figure", cell: (it) => number(it.Instances) },
  {
    title: "Last error",
    class: "prose wide",
    cell: (it) => [it.LastError, " ", h("span.muted", {}, when(it.LastErrorTime), " ", it.Warning)],
  },
];

/** @param {View} view @param {string} name @param {string} namespace */
export function servicePage(view, name, namespace) {
  /** @type {Live<Instance[]>} */
  const live = view.watch(url`/v1/service/${name}?namespace=${namespace}&health=any`);
  return pageOf(view, name, live, (instances) => {
    /** @type {Registry[]} */
    const registries = view.poll(url`/v1/registries?namespace=${namespace}`).value ?? [];
    const syncs = registries.flatMap(({ Name, Services }) =>
      Services.filter((it) => it.Name === name).map((it) => ({ ...it, registry: Name })),
    );
    const counts = { Instances: instances.length, Healthy: instances.filter((it) => it.Healthy).length };
    return [
      heading(view, {
        title: name,
        above: [
          ["Services", "/ui/services"],
          [namespace, url`/ui/services?namespace=${namespace}`],
        ],
        beside: badge(ofService(counts)),
        below: `${number(counts.Healthy)} of ${counted(counts.Instances, "instance")} healthy. Only healthy ones are given to callers.`,
      }),
      card("Instances", instanceTable(view, instances, "Service")),
      syncs.length > 0 && card("Registries", table(syncs, { columns: COLUMNS, key: (it) => it.registry, none: "" })),
    ];
  });
}
