// Tables. However many records there are, only one page of them is in the document.

import { h } from "../core/dom.js";
import { compare, number, sortKey } from "../core/format.js";
import { empty } from "./layout.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Content} cell
 * @property {(row: T) => string | number} [order] makes it sortable
 * @property {string} [class] `minor` is left out on a narrow screen, `figure` is aligned right, `prose` wraps
 */
/**
 * @template T
 * @typedef {object} Table
 * @property {Column<T>[]} columns
 * @property {(row: T, at: number) => string | number} key
 * @property {Content} none what to say if there is no row
 */

export const PAGE_ROWS = 50;

/**
 * Rows in the order given.
 * @template T
 * @param {T[]} rows
 * @param {Table<T>} table
 * @param {(column: Column<T>) => Content} [head]
 */
export function table(rows, { columns, key, none }, head = (column) => plainHead(column)) {
  if (rows.length === 0) return empty(none);
  const line = (/** @type {T} */ row, /** @type {number} */ at) =>
    h(
      "tr",
      { key: key(row, at) },
      columns.map((column) => h("td", { class: column.class }, column.cell(row))),
    );
  const content = h("table", {}, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, rows.map(line)));
  return h("div.scrolls", {}, content);
}

/** @template T @param {Column<T>} column */
function plainHead(column) {
  return h("th", { scope: "col", class: column.class }, column.title);
}

/**
 * Rows that the user can sort and page through. They start sorted by the first column that can be, or by `first`.
 * @template T
 * @param {View} view
 * @param {string} name
 * @param {T[]} rows
 * @param {Table<T>} shape
 * @param {string} [first] a column's title, after `-` for the reverse order
 */
export function sortedTable(view, name, rows, shape, first = "") {
  const state = view.keep(`table ${name}`, () => ({
    by: first.replace(/^-/, ""),
    sign: first[0] === "-" ? -1 : 1,
    page: 0,
  }));
  const main = shape.columns.find((column) => column.order);
  const chosen = shape.columns.find((column) => column.title === state.by) ?? main;
  const sorted = view.memo(`sorted ${name}`, [rows, state.by, state.sign], () => {
    const keyed = rows.map((row) => ({ row, by: place(chosen, row), tie: chosen === main ? 0 : place(main, row) }));
    return keyed.sort((a, b) => state.sign * compare(a.by, b.by) || compare(a.tie, b.tie)).map(({ row }) => row);
  });
  const page = Math.min(state.page, Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1));
  const change = (/** @type {Partial<typeof state>} */ changes) => () => view.change(state, changes);
  const head = (/** @type {Column<T>} */ column) => {
    if (!column.order) return plainHead(column);
    const direction = column === chosen && (state.sign > 0 ? "ascending" : "descending");
    const onclick = change({ by: column.title, sign: column === chosen ? -state.sign : 1, page: 0 });
    return h(
      "th",
      { scope: "col", class: column.class, "aria-sort": direction },
      h("button", { onclick }, column.title),
    );
  };
  const [start, end] = [page * PAGE_ROWS, Math.min(rows.length, (page + 1) * PAGE_ROWS)];
  const [previous, next] = [page > 0 && change({ page: page - 1 }), end < rows.length && change({ page: page + 1 })];
  return [
    table(sorted.slice(start, end), shape, head),
    pager(`${number(start + 1)}–${number(end)} of ${number(rows.length)}`, previous, next),
  ];
}

/** @template T @param {Column<T> | undefined} column @param {T} row */
function place(column, row) {
  const value = column?.order?.(row) ?? 0;
  return typeof value === "string" ? sortKey(value) : value;
}

/**
 * Nothing, if there is one page.
 * @param {string} place
 * @param {false | (() => void)} previous
 * @param {false | (() => void)} next
 */
export function pager(place, previous, next) {
  const step = (/** @type {string} */ label, /** @type {false | (() => void)} */ onclick) =>
    h("button.button.small", { onclick: onclick || null, disabled: !onclick }, label);
  const steps = [step("Previous", previous), step("Next", next)];
  return (previous || next) && h("div.pager", {}, h("span.muted", {}, place), steps);
}
