// The API's routes about one job.

import { url } from "../../core/api.js";

/**
 * @param {{ID: string, Namespace: string}} job
 * @param {string} [part] such as `/versions`
 */
export function jobRoute(job, part = "") {
  return url`/v1/job/${job.ID}` + part + url`?namespace=${job.Namespace}`;
}
