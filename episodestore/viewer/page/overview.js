// The overview: how the episodes' labels, scores and values are spread.

import { ask, upon } from "./api.js";
import { chart } from "./charts.js";
import { $, el, redraw, redrawFor } from "./dom.js";
import { grouped } from "./format.js";
import { pager } from "./pager.js";
import { on, state } from "./state.js";
import { coalesced } from "./turns.js";

const heading = (title, ...notes) => el("div.heading", {}, el("h3", {}, title), ...notes);
const note = (text) => el("span.dim", {}, text);

/** One field's dimensions. A store may have hundreds of fields, so only those in sight are read. */
class FieldCharts {
  element = el("section.field");
  #first = 0;
  #isInSight = false;
  #isStale = true;
  #field;

  constructor(field) {
    this.#field = field;
    this.element.dataset.field = field.name;
    const seen = (entries) => {
      this.#isInSight = entries.at(-1).isIntersecting;
      this.#load();
    };
    new IntersectionObserver(seen, { scrollMargin: "400px" }).observe(this.element);
  }

  reload() {
    this.#isStale = true;
    this.#load();
  }

  #load = coalesced(async () => {
    if (!this.#isStale || !this.#isInSight) return;
    this.#isStale = false;
    const { name, size, page } = this.#field;
    const query = { field: name, first: this.#first, filter: state.filter };
    const { charts = [], sampled, total, message } = await ask("distributions", query).catch((error) => error);
    const turn = (first) => {
      this.#first = first;
      this.reload();
    };
    const about = message ?? (sampled < total ? `a sample of ${grouped(sampled)} of ${grouped(total)} values` : "");
    const pages = size > page && el("span.pager", {}, ...pager({ first: query.first, page, size }, turn));
    redrawFor(this.element, [charts, query, about], () => [
      heading(name, note(about), pages),
      el("div.charts", {}, ...charts.map((one) => chart(one, "values"))),
    ]);
  });
}

let fields = new Map();

const load = coalesced(async () => {
  if (state.view !== "overview" || !state.store) return;
  const nothing = { labels: [], scores: [], fields: [] };
  const found = state.store.episodes
    ? await ask("overview", { filter: state.filter }).catch(upon(400, nothing))
    : nothing;
  const group = (title, about, charts) =>
    charts.length > 0 &&
    el(
      "section",
      {},
      heading(title, note(about)),
      el("div.charts", {}, ...charts.map((one) => chart(one, "episodes"))),
    );
  redrawFor($("charts"), [found, state.filter], () => [
    group("Episodes", "Click a bar to filter the table, and again to undo that.", found.labels),
    group("Scores", "", found.scores),
  ]);
  const keys = found.fields.map((field) => JSON.stringify(field));
  fields = new Map(keys.map((key, n) => [key, fields.get(key) ?? new FieldCharts(found.fields[n])]));
  redraw(
    $("dimensions"),
    [...fields.values()].map((field) => field.element),
  );
  for (const field of fields.values()) field.reload();
});

let wasShown = false;

on("list", load);
on("mode", () => {
  if (!wasShown) load();
  wasShown = state.view === "overview";
});
