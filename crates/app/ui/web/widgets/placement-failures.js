// Why the scheduler could not place a group.

import { counted } from "../core/format.js";

/**
 * A sentence for each group.
 * @param {Record<string, PlacementMetrics> | null | undefined} failed
 */
export function placementFailures(failed) {
  return Object.entries(failed ?? {}).map(([group, it]) => {
    const reasons = [
      ...Object.entries(it.ConstraintFiltered).map(([rule, count]) => `${counted(count, "node")} ruled out by ${rule}`),
      ...Object.entries(it.DimensionExhausted).map(([what, count]) => `${counted(count, "node")} short of ${what}`),
      ...it.QuotaExhausted.map((limit) => `over quota: ${limit}`),
    ];
    const why = reasons.join("; ") || "no node is ready in the job's datacenters and pool";
    return `No place for ${counted(it.CoalescedFailures + 1, "allocation")} of "${group}": ${why}.`;
  });
}
