// What a page is given each time it is drawn: its data, its own state, and the address's parameters.
//
// Invariant: a page is a function of these. What one draw asks for is kept, and what the next does not ask for is
// stopped, so a page never has to clean up.

import { blocking, deltaReader, follow, fullReader, pause, polling } from "./live.js";

/** @template T @typedef {import("./live.js").Live<T>} Live */

export class View {
  /** @type {Map<string, {value: any, stop: AbortController, used: boolean}>} */
  #kept = new Map();
  /** @type {Live<any>[]} What the last draw read. */
  read = [];
  title = "";

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
  }

  /** @template T @param {() => T} page */
  draw(page) {
    this.read = [];
    for (const entry of this.#kept.values()) entry.used = false;
    try {
      return page();
    } finally {
      for (const [key, entry] of this.#kept) {
        if (entry.used) continue;
        entry.stop.abort();
        this.#kept.delete(key);
      }
    }
  }

  close() {
    this.draw(() => {});
  }

  /**
   * Creates a value once, and keeps it for as long as every draw asks for it.
   * @template T
   * @param {string} key
   * @param {(signal: AbortSignal) => T} make
   * @returns {T}
   */
  keep(key, make) {
    let entry = this.#kept.get(key);
    if (!entry) {
      const stop = new AbortController();
      entry = { value: make(stop.signal), stop, used: true };
      this.#kept.set(key, entry);
    }
    entry.used = true;
    return entry.value;
  }

  /**
   * Recomputes a value only when one of its inputs has changed.
   * @template T
   * @param {string} key
   * @param {unknown[]} inputs
   * @param {() => T} work
   * @returns {T}
   */
  memo(key, inputs, work) {
    const last = this.keep(key, () => /** @type {{inputs?: unknown[], value: T}} */ ({}));
    if (!last.inputs?.every((input, at) => input === inputs[at])) Object.assign(last, { inputs, value: work() });
    return last.value;
  }

  /**
   * Follows a route by blocking queries. Each holds a connection, so a page has two at most.
   * @param {string} path
   */
  watch(path) {
    return this.#live(`watch ${path}`, fullReader(path), blocking);
  }

  /**
   * The same, for a route that can give only what has changed.
   * @param {string} path
   */
  watchChanges(path) {
    return this.#live(`changes ${path}`, deltaReader(path), blocking);
  }

  /**
   * Reads a route every few seconds.
   * @param {string} path
   */
  poll(path) {
    return this.#live(`poll ${path}`, fullReader(path), polling);
  }

  /**
   * Reads a route again whenever `trigger` has had an answer, or only once.
   * @param {string} path
   * @param {Live<unknown>} [trigger]
   */
  refetchAfter(path, trigger) {
    const state = this.keep(`trigger ${path}`, () => ({ trigger, seen: trigger?.answers }));
    state.trigger = trigger;
    return this.#live(`along ${path}`, fullReader(path), (signal) => async () => {
      while (state.trigger?.answers === state.seen && !signal.aborted) await pause(trigger ? 100 : 60_000, signal);
      state.seen = state.trigger?.answers;
      return {};
    });
  }

  /**
   * @param {string} key
   * @param {import("./live.js").Read} read
   * @param {(signal: AbortSignal) => Parameters<typeof follow>[1]} makeWait
   */
  #live(key, read, makeWait) {
    const live = this.keep(key, (signal) => follow(read, makeWait(signal), signal, this.redraw));
    this.read.push(live);
    return live;
  }

  /**
   * Changes something that is kept, and draws the page again.
   * @template {object} T
   * @param {T} state
   * @param {Partial<T>} changes
   */
  change(state, changes) {
    Object.assign(state, changes);
    this.redraw();
  }

  /** @param {string} name */
  param(name) {
    return new URLSearchParams(location.search).get(name) ?? "";
  }

  /**
   * Changes the address in place, so that it can be shared.
   * @param {Record<string, string>} changes
   */
  setParams(changes) {
    const address = new URL(location.href);
    for (const [name, value] of Object.entries(changes)) {
      if (value) address.searchParams.set(name, value);
      else address.searchParams.delete(name);
    }
    history.replaceState(null, "", address);
    this.redraw();
  }
}
