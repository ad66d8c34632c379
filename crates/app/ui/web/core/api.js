// Calls the agent's API, with the token in a header. These are the only requests that the pages make.

import { secret } from "./token.js";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the agent did not answer
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The same request may work in a moment. */
  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/**
 * A tag for template strings that escapes every value, for a path or a query.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export function url(parts, ...values) {
  return parts.reduce((text, part, at) => text + encodeURIComponent(values[at - 1]) + part);
}

/**
 * @param {string} path
 * @param {Record<string, string | number | undefined>} params blank ones are left out
 */
export function withParams(path, params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  const query = given.map(([name, value]) => url`${name}=${value ?? ""}`).join("&");
  return query ? path + (path.includes("?") ? "&" : "?") + query : path;
}

/**
 * Any status but 2xx is thrown.
 * @param {string} path
 * @param {{method?: string, body?: unknown, signal?: AbortSignal, token?: string}} options
 */
export async function request(path, { method = "GET", body, signal, token = secret() } = {}) {
  // The browser would normalize these segments, and so request another path.
  if (/\/\.\.?(\/|$)/.test(path.split("?")[0])) throw new ApiError(400, "A browser cannot ask for this name.");
  if (/[^!-~]/.test(token)) throw new ApiError(403, "The token has a character that no token can have.");
  /** @type {Record<string, string>} */
  const headers = token ? { "X-Nomad-Token": token } : {};
  const sent = fetch(path, { method, headers, signal, cache: "no-store", body: JSON.stringify(body) });
  const response = await sent.catch(throwUnreachable);
  if (response.ok) return response;
  const text = await response.text().catch(throwUnreachable);
  throw new ApiError(response.status, text.trim() || `The agent answered with status ${response.status}.`);
}

/** @returns {never} */
export function throwUnreachable() {
  throw new ApiError(0, "The agent does not answer.");
}

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const text = await (await request(path, { method, body })).text();
  return text ? JSON.parse(text) : null;
}

/**
 * For a job that is read in order to be sent back: integers that JavaScript would round stay as they were written,
 * where the browser can keep them so.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function callLossless(method, path, body) {
  /** @type {any} */
  const json = JSON;
  const keep = (/** @type {string} */ _, /** @type {unknown} */ value, /** @type {{source: string}} */ context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && json.rawJSON ? json.rawJSON(context.source) : value;
  return json.parse(await (await request(path, { method, body })).text(), keep);
}

/** @param {unknown} error */
export function asApiError(error) {
  return error instanceof ApiError ? error : new ApiError(0, `The agent's answer was cut off or unreadable.`);
}
