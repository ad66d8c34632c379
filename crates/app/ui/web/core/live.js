// Keeps one API response up to date.
//
// A browser has six connections to an agent for all its tabs. So only the tab with the focus holds requests open,
// another visible one asks every few seconds, and a hidden one asks nothing.

import { asApiError, request, withParams } from "./api.js";

/** @typedef {import("./api.js").ApiError} ApiError */
/**
 * @template T
 * @typedef {object} Live
 * @property {T} [value] the last answer, which outlives a transient error
 * @property {ApiError} [error]
 * @property {number} index
 * @property {number} answers how many there have been
 * @property {string} [nextToken]
 */
/** @typedef {(params: Record<string, string | number>, signal: AbortSignal) => Promise<Answer>} Read */
/** @typedef {{value: any, index: number, bytes: number, nextToken?: string}} Answer */

const POLL_MS = 2000;
/** A refusal is likely to repeat, and each is a line in the audit log. */
const REFUSED_MS = 60_000;
const MIN_PAUSE_MS = 250;
/** A large answer is asked for less often. */
const BYTES_PER_MS = 1000;
/** Some of what the overview routes return changes with time alone. */
const FULL_READ_MS = 60_000;

/** @param {string} path @returns {Read} */
export function fullReader(path) {
  return async (params, signal) => {
    const response = await request(withParams(path, params), { signal });
    const text = await response.text();
    const index = Number(response.headers.get("X-Nomad-Index"));
    const nextToken = response.headers.get("X-Nomad-Nexttoken") ?? undefined;
    return { value: JSON.parse(text), index, bytes: text.length, nextToken };
  };
}

/**
 * For a route that takes `since`: asks only for what has changed, and gives all records.
 * @param {string} path
 * @returns {Read}
 */
export function deltaReader(path) {
  const read = fullReader(path);
  /** @type {Map<string, unknown>} */
  const records = new Map();
  /** @type {unknown[]} */
  let list = [];
  let [since, fullAt] = [0, 0];
  return async (params, signal) => {
    const isFull = Date.now() - fullAt > FULL_READ_MS;
    let answer = await read(isFull ? params : { ...params, since }, signal);
    const merge = () =>
      answer.value.Items.forEach((/** @type {any} */ it) => records.set(`${it.Namespace}/${it.ID}`, it));
    merge();
    if (isFull || records.size !== answer.value.Count || answer.index < since) {
      if (!isFull) answer = await read({}, signal);
      records.clear();
      merge();
      [list, fullAt] = [[...records.values()], Date.now()];
    } else if (answer.value.Items.length > 0) {
      list = [...records.values()];
    }
    since = answer.index;
    return { ...answer, value: list };
  };
}

/**
 * @param {Read} read
 * @param {(live: Live<any>) => Promise<Record<string, string | number>>} waitForNext waits for the time to read
 *   again, and gives that read's parameters
 * @param {AbortSignal} signal
 * @param {() => void} changed
 * @returns {Live<any>}
 */
export function follow(read, waitForNext, signal, changed) {
  /** @type {Live<any>} */
  const live = { index: 0, answers: 0 };
  (async () => {
    /** @type {Record<string, string | number>} */
    let params = {};
    while (!signal.aborted) {
      try {
        const { bytes, ...answer } = await read(params, signal);
        Object.assign(live, answer, { error: undefined, answers: live.answers + 1 });
        changed();
        await pause(MIN_PAUSE_MS + bytes / BYTES_PER_MS, signal);
        params = await waitForNext(live);
      } catch (thrown) {
        if (signal.aborted) return;
        const error = asApiError(thrown);
        Object.assign(live, { error, value: error.isTransient ? live.value : undefined });
        changed();
        await pause(error.isTransient || error.status === 404 ? POLL_MS : REFUSED_MS, signal);
        params = {};
      }
      await visible(signal);
    }
  })();
  return live;
}

/**
 * Waits between the reads of a blocking query.
 * @param {AbortSignal} signal
 */
export function blocking(signal) {
  return async (/** @type {Live<any>} */ live) => {
    if (document.hasFocus() && live.index > 0) return { index: live.index, wait: "15s" };
    await pause(POLL_MS, signal);
    return /** @type {Record<string, string | number>} */ ({});
  };
}

/**
 * Waits between the reads of a route that cannot block.
 * @param {AbortSignal} signal
 */
export function polling(signal) {
  return () => pause(POLL_MS - MIN_PAUSE_MS, signal).then(() => ({}));
}

/**
 * Ends early when the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
}

/** @param {AbortSignal} signal */
export async function visible(signal) {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
  }
}
