// One field over the steps, or over time. The curves are drawn once; the cursor and the readout follow the player.

import { ask } from "./api.js";
import { BOTTOM, LEFT, RIGHT, drawSeries, placeOf } from "./curves.js";
import { el, redraw, styled } from "./dom.js";
import { COLOURS, dimension, grouped } from "./format.js";
import { pager } from "./pager.js";
import { coalesced } from "./turns.js";

export class Plot {
  id = null;
  axis = null;
  #range = [0, 1];
  #span = [0, 1];
  #first = 0;
  #only = null;
  #series = null;
  #stale = true;
  #unanswered = false;
  #visible = false;
  #values = [];
  #absent = null;
  #window = null;
  #canvas = el("canvas");
  #cursor = el("i.cursor");
  #band = el("i.band", { hidden: true });
  #legend = el("div.legend");
  #pager = el("span.pager");
  #note = el("span.error");

  constructor(field, seek) {
    this.field = field;
    const track = el("div.track", {}, this.#band, this.#cursor);
    Object.assign(track.style, { left: `${LEFT}px`, right: `${RIGHT}px`, bottom: `${BOTTOM}px` });
    const chart = el("div.chart", {}, track, this.#canvas); // The cursor lies under the curves, and hides no spike.
    const type = el("span.dim", {}, field.type);
    const caption = el("figcaption", {}, el("b", { title: field.name }, field.name), type, this.#note, this.#pager);
    this.element = el(`figure.card.${field.kind}`, {}, caption, chart, this.#legend);
    this.element.dataset.field = field.name;
    if (field.labels?.length === 1) {
      this.element.classList.add("single");
      caption.append(this.#legend);
    }
    chart.onpointerdown = chart.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      chart.setPointerCapture(event.pointerId);
      const { left, width } = track.getBoundingClientRect();
      const [from, until] = this.#span;
      seek(this.axis.nearestStep(from + ((event.clientX - left) / width) * (until - from)));
    };
    // A store may have hundreds of fields, so only those in sight are read.
    const seen = (entries) => {
      this.#visible = entries.at(-1).isIntersecting;
      this.#load();
    };
    new IntersectionObserver(seen, { rootMargin: "600px", scrollMargin: "600px" }).observe(this.element);
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
    this.#drawLegend();
  }

  setRange(range) {
    this.#range = range;
    this.#span = this.axis.span(range);
    this.#stale = true;
    this.#place();
    this.#load();
  }

  show({ values = [], absent, error }, step, window) {
    [this.#values, this.#absent, this.step, this.#window] = [values, absent, step, window];
    if (error) this.#note.textContent = error;
    this.#place();
    this.#readOut();
    if (this.#unanswered) this.setRange(this.#range);
  }

  #share(place) {
    return (place - this.#span[0]) / (this.#span[1] - this.#span[0]);
  }

  #place() {
    const percent = (place) => `${100 * this.#share(place)}%`;
    const { axis, step } = this;
    this.#cursor.style.left = percent(axis.place(step));
    const { offsets = [], seconds } = this.#window ?? {};
    const places = seconds?.map((time) => axis.later(step, time)) ?? offsets.map((n) => axis.place(step + n));
    this.#band.hidden = !places.length;
    if (!places.length) return;
    this.#band.style.left = percent(Math.min(...places));
    this.#band.style.right = `calc(100% - ${percent(Math.max(...places))})`;
  }

  #readOut() {
    this.#legend.querySelectorAll("output").forEach((output, n) => {
      const value = this.field.kind === "text" ? this.#values.join(", ") : (this.#values[this.#first + n] ?? "–");
      const text = this.#absent ?? value;
      output.classList.toggle("dim", Boolean(this.#absent));
      if (output.textContent !== text) output.textContent = text;
    });
  }

  #drawLegend() {
    const { labels, page, size } = this.field;
    if (!labels) return this.#legend.replaceChildren(el("output"));
    const shown = labels.slice(this.#first, this.#first + page).map(dimension);
    const entries = shown.map((label, n) => {
      const onclick = () => {
        this.#only = this.#only === n ? null : n;
        this.#drawLegend();
        this.#draw();
      };
      const title = `Show ${label} alone, or all again`;
      const entry = el("button", { onclick, title, name: `dimension ${n}` }, el("span", {}, label), el("output"));
      styled(entry, { colour: COLOURS[n] });
      entry.classList.toggle("off", this.#only !== null && this.#only !== n);
      return entry;
    });
    redraw(this.#legend, entries);
    styled(this.#legend, { label: `${Math.min(22, Math.max(...shown.map((label) => label.length)))}ch` });
    this.#readOut();
    if (labels.length <= page) return;
    const turn = (first) => {
      [this.#first, this.#only] = [first, null];
      this.#drawLegend();
      this.setRange(this.#range);
    };
    redraw(this.#pager, pager({ first: this.#first, page, reach: labels.length, size }, turn));
  }

  #load = coalesced(async () => {
    if (!this.#stale || !this.#visible) return;
    this.#stale = this.#unanswered = false;
    const [start, last] = this.#range;
    let note = "";
    const [from, until] = this.#span.map((place) => place.toFixed(9));
    const stretch = this.axis.timed ? { from, until } : { start, stop: last + 1 };
    const query = { id: this.id, field: this.field.name, ...stretch, first: this.#first };
    const series = await ask("series", query).catch((error) => {
      [note, this.#unanswered] = [error.message, !error.status];
    });
    if (this.#stale) return;
    this.#series = series;
    if (series?.bad?.length) {
      const step = grouped(this.axis.nearestStep(placeOf(series, series.bad[0])));
      const exact = this.axis.timed ? series.at?.length >= last - start : series.stride === 1;
      note = `NaN or infinity ${exact ? "at" : "near"} step ${step}`;
    }
    this.#note.textContent = this.#note.title = note;
    this.#draw();
    this.element.dataset.drawn = `${query.id}:${start}-${last}`;
  });

  #draw() {
    drawSeries(this.#canvas, this.#series, { axis: this.axis, span: this.#span, only: this.#only });
  }
}
