// One episode of the grid: a small film of a camera, or without cameras a plot with a cursor.

import { ask } from "./api.js";
import { Axis } from "./axis.js";
import { badge } from "./columns.js";
import { BOTTOM, LEFT, RIGHT, drawSeries } from "./curves.js";
import { el, redrawFor, styled } from "./dom.js";
import { verdict } from "./format.js";
import { DEFAULT_FPS } from "./playback.js";
import { state } from "./state.js";

export class Tile {
  /** How long it plays. It is 0 until the tile is loaded. */
  seconds = 0;
  isAskedFor = false;
  /** Whether the server did not answer, so that another try is worth it. */
  hasFailed = false;
  box;
  #canvas = el("canvas");
  #screen = el("div.screen", {}, this.#canvas);
  #caption = el("span.caption");
  #stepAt = null;
  #paint = null;
  #id;
  #field;

  constructor(id, field) {
    [this.#id, this.#field] = [id, field];
    this.box = el("input.edits", { type: "checkbox", name: `mark ${id}`, ariaLabel: `Mark episode ${id}` });
    this.element = el("figure.card.tile.loading", {}, el("figcaption", {}, this.box, this.#caption), this.#screen);
    this.element.dataset.id = id;
  }

  describe({ id, task, attrs, findings }) {
    const judged = new Map(attrs).get(state.verdict);
    const names = [el("b", {}, String(id)), el("span.dim", { title: task }, task)];
    redrawFor(this.#caption, [task, judged, findings], () => [...names, badge(findings), judged && verdict(judged)]);
  }

  async load() {
    this.isAskedFor = true;
    try {
      const episode = await ask("episode", { id: this.#id });
      this.#paint = await (state.store.cameras.includes(this.#field) ? this.#film() : this.#plot(episode));
      const [axis, fps, last] = [new Axis(episode), episode.fps ?? DEFAULT_FPS, episode.length - 1];
      this.seconds = axis.timed ? axis.place(last) : last / fps;
      this.#stepAt = (seconds) => Math.min(last, axis.stepBy(axis.timed ? seconds : seconds * fps));
    } catch (error) {
      this.#screen.replaceChildren(el("p.error", {}, error.message));
      this.hasFailed = error.status === 0;
    }
    this.element.classList.remove("loading");
  }

  show(seconds) {
    if (!this.#stepAt) return;
    const step = this.#stepAt(seconds);
    if (String(step) !== this.element.dataset.step) this.#paint(step);
    this.element.dataset.step = step;
    styled(this.element, { played: Math.min(1, seconds / this.seconds || 0) });
  }

  async #film() {
    const { steps, columns, width, height, picture } = await ask("strip", { id: this.#id, field: this.#field });
    if (!steps.length) {
      this.#screen.replaceChildren(el("p.dim", {}, "No frames"));
      return () => {};
    }
    const sheet = el("img", { src: picture });
    await sheet.decode();
    Object.assign(this.#canvas, { width, height, className: width <= 128 ? "film coarse" : "film" });
    const bitmap = await createImageBitmap(sheet); // A browser may decode an image anew at each use.
    const pen = this.#canvas.getContext("2d");
    return (step) => {
      const n = steps.findLastIndex((its) => its <= step);
      if (n < 0) pen.clearRect(0, 0, width, height);
      else pen.drawImage(bitmap, -(n % columns) * width, -Math.floor(n / columns) * height);
    };
  }

  async #plot({ length }) {
    const series = await ask("series", { id: this.#id, field: this.#field, start: 0, stop: length, first: 0 });
    const span = [0, Math.max(1, length - 1)];
    const cursor = el("i.cursor");
    const track = el("div.track", {}, cursor);
    Object.assign(track.style, { left: `${LEFT}px`, right: `${RIGHT}px`, bottom: `${BOTTOM}px` });
    this.#screen.prepend(track);
    const axis = new Axis({ times: null });
    new ResizeObserver(() => drawSeries(this.#canvas, series, { axis, span })).observe(this.#canvas);
    return (step) => (cursor.style.left = `${(100 * step) / span[1]}%`);
  }
}
