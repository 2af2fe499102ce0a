// Elements and figures. A string only ever becomes a text node or an attribute's value.

const builder = (namespace) => (tag, attributes, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
};
const html = builder("http://www.w3.org/1999/xhtml");
const svg = builder("http://www.w3.org/2000/svg");

// Changes only what differs, so that selections, focus and scrolling outlast a refresh.
function patch(parent, wanted) {
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    if (old.nodeName !== node.nodeName || !node.attributes) return old.replaceWith(node);
    for (const name of old.getAttributeNames()) {
      if (!node.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of node.attributes) old.setAttribute(name, value);
    patch(old, [...node.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const whole = formatter({});
const rounded = formatter({ maximumSignificantDigits: 3 });
const compact = formatter({ maximumSignificantDigits: 3, notation: "compact" });
const count = (rows = 0) => (rows < 1e7 ? whole(rows) : compact(rows));
const brief = (rows = 0) => (rows < 1e6 ? whole(rows) : compact(rows));
const timeOfDay = (time) => new Date(time).toLocaleTimeString("en-GB");

// A quantity is a list of units, each with its size.
const ROWS = [[1, ""], [1e3, "K"], [1e6, "M"], [1e9, "B"]];
const BYTES = [" B", " KiB", " MiB", " GiB", " TiB"].map((name, at) => [1024 ** at, name]);
const MILLIS = [[1, " ms"], [1e3, " s"], [6e4, " min"], [36e5, " h"], [864e5, " d"], [315576e5, " y"]];

const unitFor = (units, value) => units.findLast(([size]) => size <= Math.abs(value)) ?? units[0];

function amount(units, value, [size, name] = unitFor(units, value)) {
  return rounded(value / size) + name;
}

