// The plan as a graph, from the sources at the top to the sinks.

const NODE = { width: 264, line: 18, frame: 12, gap: 16, drop: 24 };

// Gives each node its place. An edge that passes a row gets a bend there, which keeps its
// way clear of the nodes.
function layOut(steps, sinks) {
  const nodes = [...steps, ...sinks];
  for (const node of nodes) {
    node.parents = node.step.inputs.map((name) => steps.find(({ step }) => step.name === name));
    // The sink for bad rows has no input, and goes in the last row.
    const last = node.isSink && !node.parents.length;
    const above = last ? nodes.filter((other) => other.row != null) : node.parents;
    node.row = Math.max(0, ...above.map((other) => other.row + (last ? 0 : 1)));
  }
  for (const node of nodes.toReversed()) {
    const children = nodes.filter((other) => other.parents.includes(node));
    if (children.length) node.row = Math.min(...children.map((child) => child.row)) - 1;
  }

  const rows = [];
  const place = (item) => (rows[item.row] ??= []).push(item);
  const edges = nodes.flatMap((node) => {
    place(node);
    const ways = node.parents.map((parent) => {
      const way = [parent];
      for (let row = parent.row + 1; row < node.row; row++) {
        way.push({ row, width: 0, height: 0, parents: [way.at(-1)] });
        place(way.at(-1));
      }
      return way;
    });
    node.parents = ways.map((way) => way.at(-1));
    return ways.map((way) => [...way, node]);
  });

  let top = 0;
  rows.forEach((row) => {
    // Each item is under its leftmost parent if there is room, so the main line runs straight down.
    const wish = (item) => Math.min(Number.MAX_VALUE, ...item.parents.map((parent) => parent.x));
    const bottom = top + Math.max(...row.map((item) => item.height));
    let free = 0;
    for (const item of row.sort((a, b) => wish(a) - wish(b))) {
      const x = Math.max(free + item.width / 2, item.parents.length ? wish(item) : 0);
      Object.assign(item, { x, top, bottom });
      free = x + item.width / 2 + NODE.gap;
    }
    top = bottom + NODE.drop;
  });
  const width = Math.max(...rows.flat().map((item) => item.x + item.width / 2)) + 1;
  return { nodes, edges, width, height: top - NODE.drop };
}

function edgeView(way) {
  let path = `M${way[0].x} ${way[0].top + way[0].height}`;
  way.slice(1).forEach((to, at) => {
    const [from, y] = [way[at], to.top - 6];
    path += `V${from.bottom}C${from.x} ${y} ${to.x} ${from.bottom} ${to.x} ${y}`;
  });
  const end = way.at(-1);
  return [
    svg("path", { class: end.step.kind === "late rows" ? "edge late" : "edge", d: path }),
    svg("path", { class: "arrow", d: `M${end.x} ${end.top}l-4 -7h8z` }),
  ];
}

const lagText = ({ lag, lagUnit }) =>
  `${lagUnit === "bytes" ? amount(BYTES, lag) : `${count(lag)} ${lagUnit ?? ""}`} behind`;

// A step's box, as a node that is still to be placed.
function nodeOf(step, isSink, batch) {
  const { name, kind, detail, mode, rows } = step;
  const own = (list, key) => (isSink ? null : list?.find((entry) => entry[key] === name));
  const [source, state] = [own(batch?.sources, "name"), own(batch?.stateOperators, "operatorName")];
  let [role, flow] = [state ? "stateful" : "", `${brief(rows.input)} → ${brief(rows.emitted)}`];
  if (kind === "source") [role, flow] = ["source", `${count(rows.input)} read`];
  if (isSink) [role, flow] = [kind === "sink" ? "sink" : "side", `${count(rows.written)} written`];

  const tally = (...outcomes) =>
    outcomes.filter((outcome) => rows[outcome]).map((outcome) => `${count(rows[outcome])} ${outcome}`);
  const bytes = state && amount(BYTES, state.memoryUsedBytes + state.spilledBytes);
  const lines = [
    ["faint", [name.startsWith(`${kind}-`) ? "" : kind, mode, detail]],
    ["", [...tally("filtered", "duplicate"), rows.takenBack && `${count(rows.takenBack)} taken back`]],
    ["warning", [...tally("late", "rejected", "future"), source?.lag && lagText(source)]],
    ["size", state ? [`${count(state.numRowsTotal)} in state`, bytes] : []],
  ]
    .map(([tone, parts]) => [tone, parts.filter(Boolean).join(" · ")])
    .filter(([, text]) => text);
  const exact = isSink ? flow : `${whole(rows.input ?? 0)} in, ${whole(rows.emitted ?? 0)} out`;
  const box = html(
    "div",
    { class: `node ${role}`, title: [name, exact, ...lines.map(([, text]) => text)].join("\n") },
    html("div", { class: "head" }, html("b", { class: "clip" }, name), html("span", {}, flow)),
    lines.map(([tone, text]) => html("div", { class: `clip ${tone}` }, text)),
  );
  return { step, isSink, box, width: NODE.width, height: NODE.frame + NODE.line * (1 + lines.length) };
}

function graphView({ plan, lastProgress }) {
  const { nodes, edges, width, height } = layOut(
    plan.steps.map((step) => nodeOf(step, false, lastProgress)),
    plan.sinks.map((step) => nodeOf(step, true, lastProgress)),
  );
  const nodeView = ({ x, top, width, height, box }) => svg("foreignObject", { x: x - width / 2, y: top, width, height }, box);
  const drawn = svg("svg", { width, height }, edges.map(edgeView), nodes.map(nodeView));
  return html("section", { class: "card plan" }, html("h2", {}, "Plan"), drawn);
}

