// The list of allocations.

import { url } from "../core/api.js";
import { allocStatusFilter, allocTable } from "../widgets/alloc-table.js";
import { chosenEnvironment, environmentFilter, toolbar } from "../widgets/filters.js";
import { card, heading, pageOf } from "../widgets/layout.js";

/** @param {View} view */
export function allocationsPage(view) {
  const { live, content } = allocTable(view, url`/v1/allocations?namespace=${chosenEnvironment(view)}`);
  if (live.error?.status === 403 && !view.param("namespace")) return pageOf(view, "Allocations", live, () => null);
  return [
    heading(view, { title: "Allocations" }),
    toolbar(allocStatusFilter(view), environmentFilter(view)),
    card("", content),
  ];
}
