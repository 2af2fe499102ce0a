// The list of queries, the chosen one, and the loop that keeps both fresh.

const nameOf = (query) => query.name ?? query.id;

function stateOf(query) {
  if (query.endedAt) return query.error ? "failed" : "stopped";
  return query.status.state === "Reconfiguring" ? "waiting" : "running";
}

const stateView = (query) => html("span", { class: `state ${stateOf(query)}` }, stateOf(query));

// A browser would break a line at a timestamp's hyphens.
const withTimesWhole = (text) =>
  text.split(/(\d+-\d\d-\d\dT[\d:.]+Z)/).map((part, at) => (at % 2 ? html("time", {}, part) : part));

function linkView(query, chosen) {
  const note = query.endedAt ? `at ${timeOfDay(query.endedAt)}` : `${compact(query.inputRowsPerSecond)} rows/s`;
  return html(
    "a",
    { href: `#${query.runId}`, title: nameOf(query), "aria-current": query === chosen ? "page" : null },
    html("b", { class: "clip" }, nameOf(query)),
    stateView(query),
    html("small", {}, ` ${note}`),
  );
}

function figuresView({ plan, batches }) {
  const total = (nodes, outcome) => count(nodes.reduce((sum, node) => sum + (node.rows[outcome] ?? 0), 0));
  const ofKind = (nodes, kind) => nodes.filter((node) => node.kind === kind);
  const figures = {
    "Rows read": total(ofKind(plan.steps, "source"), "input"),
    "Results written": total(ofKind(plan.sinks, "sink"), "written"),
    Late: total(plan.steps, "late"),
    Rejected: total(plan.steps, "rejected"),
    Batches: count(batches),
  };
  const figureView = ([name, value]) => html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value));
  return html("dl", {}, Object.entries(figures).map(figureView));
}

function queryView(query, history) {
  if (!query) return [html("p", { class: "card" }, "This session has not started a query yet.")];
  const started = `started ${new Date(query.startedAt).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" })}`;
  return [
    html(
      "div",
      { class: "title" },
      html("h1", {}, nameOf(query)),
      stateView(query),
      html("small", { title: `query ${query.id}\nrun ${query.runId}` }, started),
    ),
    html(
      "section",
      { class: `card notice ${stateOf(query)}` },
      query.error
        ? html("p", { class: "error" }, `${query.error.kind} error: ${query.error.message}`)
        : html("p", { class: "status" }, withTimesWhole(query.statusText)),
    ),
    figuresView(query),
    html("div", { class: "panels" }, graphView(query), chartsView(history)),
  ];
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

async function load() {
  const { queries } = await get("progress");
  const ended = queries.filter((query) => query.endedAt).reverse();
  const all = [...queries.filter((query) => !query.endedAt), ...ended];
  const chosen = all.find((query) => `#${query.runId}` === location.hash) ?? all[0];
  return { all, chosen, history: chosen && (await get(`history/${chosen.runId}`)).points };
}

let latest = 0;

// A refresh that a later one has overtaken ends there, so there is one loop however often it is called.
async function refresh() {
  const own = ++latest;
  const loaded = await load().catch(() => null);
  if (own !== latest) return;
  setTimeout(() => own === latest && !document.hidden && refresh(), 1000);
  const lost = "The program does not answer. This is the last that it said.";
  document.getElementById("connection").textContent = loaded ? "" : lost;
  if (!loaded) return;
  const { all, chosen, history } = loaded;
  patch(document.getElementById("queries"), all.map((query) => linkView(query, chosen)));
  patch(document.getElementById("query"), queryView(chosen, history));
  document.title = chosen ? `${nameOf(chosen)} · Penstock` : "Penstock";
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
