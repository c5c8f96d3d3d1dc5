// Making elements and writing numbers. The page's scripts are joined into one module.
// Text only ever becomes text nodes, so nothing in a name or in the data is read as markup.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

/** `kind` is a tag with its classes, as in "span.badge.stage". */
function html(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return filled(node, attributes, children);
}

const text = (kind, ...children) => html(kind, {}, ...children);

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Changes only what differs, so that a selection, the focus or a click outlasts a refresh. */
function show(id, ...children) {
  reconcile(byId(id), text("div", ...children));
}

function reconcile(node, wanted) {
  const children = [...wanted.childNodes];
  for (const [index, child] of children.entries()) {
    const old = node.childNodes[index];
    if (!old) node.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (old.cloneNode().isEqualNode(child.cloneNode())) reconcile(old, child);
    else old.replaceWith(child);
  }
  while (node.childNodes.length > children.length) node.lastChild.remove();
}

function table(headings, rows) {
  const head = text("tr", headings.map((heading) => text("th", heading)));
  return text("table", text("thead", head), text("tbody", rows));
}

const cells = (values) => values.map((value) => text("td", value));

function bar(share) {
  const width = `${Math.round(100 * Math.min(share, 1))}%`;
  return text("span.bar", html("span", { style: { width } }));
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const amount = (value) => COMPACT.format(value);
const whole = (value) => value.toLocaleString("en");
const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const duration = (seconds) => `${seconds.toFixed(seconds < 10 ? 2 : 0)} s`;

function size(bytes) {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(bytes || 1) / 3)));
  return `${amount(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}
