// One field over the steps, or over time. The curves are drawn once; the cursor and the readout follow the player.

import { ask, coalesced, dimension, el, grouped } from "./dom.js";

const COLOURS = [
  "#4f7cf0", "#f08c2e", "#22a879", "#e5516b", "#9a6ce6", "#1fb0cf",
  "#c9a512", "#e070c0", "#7fae2c", "#a8734f", "#7d8aa3", "#2f8f9d",
];
const [LEFT, RIGHT, TOP, BOTTOM] = [46, 10, 6, 18];

/** Return about `count` round numbers from `low` to `high`, at least `least` apart. */
function ticks(low, high, count, least = 0) {
  const rough = Math.max(high / count - low / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((digit) => digit * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: count + 1 }, (_, n) => (first + n) * gap).filter((tick) => tick <= high);
}

function brief(value) {
  const size = Math.abs(value);
  if (size < 1e5 && !(size && size < 1e-3)) return `${+value.toPrecision(5)}`;
  return (+value.toPrecision(2)).toExponential().replace("e+", "e");
}

/** Label an axis. Ticks that differ only in late digits, as a clock's do, give their distance from the first. */
function labelled(ticks) {
  const exact = ticks.every((tick) => Math.abs(brief(tick) - tick) <= (ticks[1] - ticks[0]) / 10);
  return ticks.map((tick, n) => [tick, exact || !n ? brief(tick) : `+${brief(+(tick - ticks[0]).toPrecision(3))}`]);
}

const placeOf = (series, point) => series.at?.[point] ?? series.start + point * series.stride;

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
      const entry = el("button", { onclick, title }, el("span", {}, label), el("output"));
      entry.style.setProperty("--colour", COLOURS[n]);
      entry.classList.toggle("off", this.#only !== null && this.#only !== n);
      return entry;
    });
    this.#legend.replaceChildren(...entries);
    this.#legend.style.setProperty("--label", `${Math.min(22, Math.max(...shown.map((label) => label.length)))}ch`);
    this.#readOut();
    if (labels.length <= page) return;
    const turn = (text, ariaLabel, first) => {
      const onclick = () => {
        [this.#first, this.#only] = [first, null];
        this.#drawLegend();
        this.setRange(this.#range);
      };
      return el("button", { onclick, ariaLabel, disabled: first < 0 || first >= labels.length }, text);
    };
    this.#pager.replaceChildren(
      turn("‹", "Previous dimensions", this.#first - page),
      `${this.#first}–${this.#first + shown.length - 1} of ${grouped(size)}`,
      turn("›", "Next dimensions", this.#first + page),
    );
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
    const [canvas, series] = [this.#canvas, this.#series];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    if (!series || !width) return;
    const pen = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    const area = {
      x: (place) => LEFT + this.#share(place) * (width - LEFT - RIGHT),
      at: (point) => area.x(placeOf(series, point)),
      right: width - RIGHT,
      bottom: height - BOTTOM,
      ink: style.color,
      grid: style.borderColor,
    };
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `10px ${style.fontFamily}`, fillStyle: area.ink, textAlign: "center" });
    for (const place of ticks(...this.#span, Math.ceil(width / 70), this.axis.timed ? 0 : 1)) {
      const text = this.axis.label(place);
      pen.fillText(text, Math.min(area.x(place), width - pen.measureText(text).width / 2), height - 4);
    }
    pen.textBaseline = "middle";
    if (series.changes) drawText(pen, area, series);
    else drawCurves(pen, area, series, this.#only);
  }
}

function drawText(pen, { at, right, bottom, ink }, { changes }) {
  const kinds = [...new Set(changes.map(([, text]) => text))];
  pen.textAlign = "left";
  changes.forEach(([point, text], n) => {
    const [from, to] = [at(point), n + 1 < changes.length ? at(changes[n + 1][0]) : right];
    if (!text) return;
    pen.save();
    pen.beginPath();
    pen.rect(from, TOP, Math.max(1, to - from - 1), bottom - TOP);
    pen.fillStyle = `${COLOURS[kinds.indexOf(text) % COLOURS.length]}38`;
    pen.fill();
    pen.clip();
    pen.fillStyle = ink;
    pen.fillText(text, from + 6, (TOP + bottom) / 2);
    pen.restore();
  });
}

function drawCurves(pen, { at, right, bottom, ink, grid }, { low: lows, high: highs, bad }, only) {
  const shown = lows.map((_, n) => n).filter((n) => only === null || n === only);
  const values = shown.flatMap((n) => [...lows[n], ...(highs?.[n] ?? [])]).filter((value) => value !== null);
  if (!values.length && !bad.length) return pen.fillText("No values", (LEFT + right) / 2, (TOP + bottom) / 2);
  let low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  let high = values.reduce((a, b) => Math.max(a, b), low);
  // Halves, since the difference of two large doubles can overflow.
  const margin = (high / 2 - low / 2) * 0.1 || Math.abs(low) * 0.1 || 1;
  [low, high] = [Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE)];
  const y = (value) => bottom - ((value / 2 - low / 2) / (high / 2 - low / 2)) * (bottom - TOP);
  pen.textAlign = "right";
  for (const [tick, text] of labelled(ticks(low, high, bottom > 70 ? 5 : 3))) {
    pen.fillStyle = grid;
    pen.fillRect(LEFT, Math.round(y(tick)), right - LEFT, 1);
    pen.fillStyle = ink;
    pen.fillText(text, LEFT - 6, y(tick));
  }
  pen.fillStyle = "#e5484d66";
  for (const point of bad) pen.fillRect(at(point) - 1.5, TOP, 3, bottom - TOP);
  Object.assign(pen, { lineWidth: highs ? 1.2 : 1.6, lineJoin: "round", lineCap: "round" });
  for (const n of shown) {
    pen.strokeStyle = COLOURS[n];
    pen.beginPath();
    lows[n].forEach((value, point) => {
      if (value === null) return;
      // The tiny offset makes a value between two gaps a dot.
      if ((lows[n][point - 1] ?? null) === null) pen.moveTo(at(point) - 0.01, y(value));
      pen.lineTo(at(point), y(value));
      if (highs) pen.lineTo(at(point), y(highs[n][point]));
    });
    pen.stroke();
  }
}
