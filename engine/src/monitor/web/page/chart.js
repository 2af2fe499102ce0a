// Line charts of a run's history. Each is drawn in a square of 100, which the page stretches.

const perSecond = (rows) => (point) => (point[rows] * 1000) / Math.max(1, point.to - point.from);
const lagMillis = (point) => (point.watermarkLagSeconds == null ? null : point.watermarkLagSeconds * 1000);

const CHARTS = [
  ["Rows per second", ROWS, { read: perSecond("inputRows"), written: perSecond("outputRows") }],
  ["Batch time", MILLIS, { mean: (p) => p.totalBatchMs / p.batches, longest: (p) => p.longestBatchMs }],
  ["Watermark lag", MILLIS, { "behind the clock": lagMillis }],
  ["State size", BYTES, { "in memory": (p) => p.stateMemoryBytes, "on disk": (p) => p.stateDiskBytes }],
];

// These are shown only for a query with a source that reports such a lag.
const LAG_CHARTS = [
  ["Unread bytes", BYTES, { "at most": (p) => p.sourceLagBytes }],
  ["Unread records", ROWS, { "at most": (p) => p.sourceLagRecords }],
];

function chartsView(history) {
  const hasPoints = ([, , series]) => history.some((point) => Object.values(series)[0](point) != null);
  const charts = [...CHARTS, ...LAG_CHARTS.filter(hasPoints)];
  return html("div", { class: "charts" }, charts.map((chart) => chartView(chart, history)));
}

// The least round figure, in the unit that suits it, that is at least `value`.
function roundUp(units, value) {
  if (value <= 0) return 0;
  const [size] = unitFor(units, value);
  const decade = size * 10 ** Math.floor(Math.log10(value / size));
  return decade * [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => factor * decade * 1.000001 >= value);
}

function plotView(units, lines, points) {
  const values = lines.flatMap(({ read }) => points.map(read));
  const low = 0 - roundUp(units, -Math.min(...values));
  const high = roundUp(units, Math.max(...values)) || (low ? 0 : 1);
  const [start, end] = [points[0].to, points.at(-1).to];
  const x = (time) => (end > start ? Math.max(0, ((time - start) * 100) / (end - start)) : 100);
  const y = (value) => ((high - value) * 100) / (high - low);

  const grid = [low, (low + high) / 2, high].map((value) => [
    svg("line", { class: "grid", x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` }),
    svg("text", { x: -8, y: `${y(value)}%`, dy: 4, "text-anchor": "end" }, value ? amount(units, value) : "0"),
  ]);
  const times = [
    end > start && svg("text", { y: "100%", dy: 16 }, timeOfDay(start)),
    svg("text", { x: "100%", y: "100%", dy: 16, "text-anchor": "end" }, timeOfDay(end)),
  ];
  const curves = lines.toReversed().map(({ read, tone }) => {
    const corners = points.map((point) => `${x(point.to).toFixed(2)} ${y(read(point)).toFixed(2)}`);
    return svg(
      "g",
      { class: tone },
      svg("path", { class: "area", d: `M${x(start)} ${y(0)}L${corners.join("L")}V${y(0)}z` }),
      svg("path", { class: "curve", d: `M${corners.join("L")}` }),
      svg("path", { class: "dot", d: `M${corners.at(-1)}h0` }),
    );
  });
  const probes = points.map((point) => {
    const figures = lines.map(({ name, read }) => `${amount(units, read(point))} ${name}`);
    const box = { class: "probe", x: x(point.from), width: x(point.to) - x(point.from), height: 100 };
    return svg("rect", box, svg("title", {}, [timeOfDay(point.to), ...figures].join("\n")));
  });
  const square = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
  return html("div", { class: "plot" }, svg("svg", {}, grid, times, svg("svg", square, curves, probes)));
}

function chartView([title, units, series], history) {
  const lines = Object.entries(series).map(([name, read], at) => ({ name, read, tone: at ? "second" : "first" }));
  const points = history.filter((point) => lines[0].read(point) != null);
  const legend = ({ name, read, tone }) =>
    html("span", { class: `state ${tone}` }, `${amount(units, read(points.at(-1)))} ${name}`);
  return html(
    "figure",
    { class: "card chart" },
    html("figcaption", {}, html("h2", {}, title), points.length > 0 && lines.map(legend)),
    points.length
      ? plotView(units, lines, points)
      : html("p", { class: "faint" }, history.length ? "No batch has run with a watermark." : "No batch yet."),
  );
}

