// Describes elements, and updates the document to match: a small virtual DOM.
//
// Invariant: a string only ever becomes a text node or an attribute's value. An element that stays in the description
// stays in the document, with its focus, selection and scroll position.

/** @typedef {Record<string, any>} Props */
/** @typedef {{tag: string, props: Props, children: VChild[]}} VNode */
/** @typedef {VNode | Node | string} VChild */

const SVG_TAGS = new Set(["svg", "path", "rect", "circle", "line", "title"]);

/** @type {WeakMap<Node, Props>} */
const applied = new WeakMap();

/**
 * Props are attributes, but for `on…` (listeners), `style` (an object), `key` (identity among siblings), and `value`
 * and `checked` (set only when they change, so that typing is not disturbed).
 * @param {string} selector a tag with classes, such as `a.button.small`
 * @param {Props} props
 * @param {Content[]} children
 * @returns {VNode}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props.class) classes.push(props.class);
  return { tag, props: { ...props, class: classes.join(" ") || null }, children: flatten(children) };
}

/**
 * An absent child keeps its place as an empty text, so that its siblings keep their positions.
 * @param {Content} content
 * @returns {VChild[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content === false || content === null || content === undefined) return [""];
  return [typeof content === "number" ? String(content) : content];
}

/** @param {Element} parent @param {Content} content */
export function render(parent, content) {
  const children = flatten(content);
  const existing = [...parent.childNodes];
  const keyed = new Map(existing.map((node) => [applied.get(node)?.key, node]));
  const unkeyed = existing.filter((node) => applied.has(node) && applied.get(node)?.key === undefined);
  let next = 0;
  const nodes = children.map((child) => {
    if (child instanceof Node) return child;
    const key = typeof child === "string" ? undefined : child.props.key;
    const old = key === undefined ? unkeyed[next++] : keyed.get(key);
    keyed.delete(key);
    return update(old, child);
  });
  const kept = new Set(nodes);
  for (const node of existing) if (!kept.has(node)) node.remove();
  /** @type {Node | null} */
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node | undefined} old @param {VNode | string} child @returns {Node} */
function update(old, child) {
  if (typeof child === "string") {
    const text = old instanceof Text ? old : new Text();
    if (text.data !== child) text.data = child;
    applied.set(text, {});
    return text;
  }
  const element = old instanceof Element && old.localName === child.tag ? old : create(child.tag);
  render(element, child.children);
  const before = applied.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) assign(element, name, child.props[name], before[name]);
  }
  applied.set(element, child.props);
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
