// Describes elements, and brings the document in line with a description.
//
// Invariant: a string only ever becomes a text node or an attribute's value. An element that stays in the description
// stays in the document, with its focus, selection and scroll position.

/** @typedef {Record<string, any>} Props */
/** @typedef {{tag: string, props: Props, children: Leaf[]}} Tree */
/** @typedef {Tree | Node | string} Leaf */

const SVG_TAGS = new Set(["svg", "path", "rect", "circle", "line", "title"]);

/** @type {WeakMap<Node, Props>} */
const applied = new WeakMap();

/**
 * Props are attributes, but for `on…` (listeners), `style` (an object), `key` (identity among siblings), and `value`
 * and `checked` (set only when they change, so that typing is not disturbed).
 * @param {string} selector a tag with classes, such as `a.button.small`
 * @param {Props} props
 * @param {Content[]} children
 * @returns {Tree}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props.class) classes.push(props.class);
  return { tag, props: { ...props, class: classes.join(" ") || null }, children: flatten(children) };
}

/**
 * What is absent keeps its place as an empty text, so that its siblings are not taken for one another.
 * @param {Content} content
 * @returns {Leaf[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content === false || content === null || content === undefined) return [""];
  return [typeof content === "number" ? String(content) : content];
}

/** @param {Element} parent @param {Content} content */
export function render(parent, content) {
  const leaves = flatten(content);
  const spare = [...parent.childNodes];
  const keyed = new Map(spare.map((node) => [applied.get(node)?.key, node]));
  const unkeyed = spare.filter((node) => applied.has(node) && applied.get(node)?.key === undefined);
  let next = 0;
  const nodes = leaves.map((leaf) => {
    if (leaf instanceof Node) return leaf;
    const key = typeof leaf === "string" ? undefined : leaf.props.key;
    const old = key === undefined ? unkeyed[next++] : keyed.get(key);
    keyed.delete(key);
    return update(old, leaf);
  });
  const kept = new Set(nodes);
  for (const node of spare) if (!kept.has(node)) node.remove();
  /** @type {Node | null} */
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node | undefined} old @param {Tree | string} leaf @returns {Node} */
function update(old, leaf) {
  if (typeof leaf === "string") {
    const text = old instanceof Text ? old : new Text();
    if (text.data !== leaf) text.data = leaf;
    applied.set(text, {});
    return text;
  }
  const element = old instanceof Element && old.localName === leaf.tag ? old : create(leaf.tag);
  render(element, leaf.children);
  const before = applied.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...leaf.props })) {
    if (before[name] !== leaf.props[name]) assign(element, name, leaf.props[name], before[name]);
  }
  applied.set(element, leaf.props);
  return element;
}

/** @param {string} tag */
function create(tag) {
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/** @param {any} element @param {string} name @param {any} value @param {any} before */
function assign(element, name, value, before) {
  if (name === "key") return;
  if (name === "style") {
    for (const rule of Object.keys({ ...before, ...value })) element.style.setProperty(rule, value?.[rule] ?? "");
  } else if (name.startsWith("on")) {
    element[name] = value ?? null;
  } else if ((name === "value" && element.localName !== "option") || name === "checked") {
    if (element[name] !== value) element[name] = value ?? "";
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}
