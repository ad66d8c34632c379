// Why the scheduler found no place for a group.

import { counted } from "../core/format.js";

/**
 * A sentence for each group.
 * @param {Record<string, Shortfall> | null | undefined} failed
 */
export function shortfalls(failed) {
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
