// One episode. A step's frames, values and window come in one answer and are shown together.

import { Axis } from "./axis.js";
import { $, ask, clamp, coalesced, duration, el, ending, grouped, plural } from "./dom.js";
import { Plot } from "./plot.js";
import { WindowPanel } from "./window.js";

const DEFAULT_FPS = 20;
const AHEAD = 3; // Steps asked for early while playing, which hides a slow link's delay.
const SHORT_ATTR = 24;

class Camera {
  constructor({ name, type, codec, limits, aspect }) {
    this.image = el("img", { alt: name, hidden: true });
    this.note = el("p.dim");
    const scale = limits ? el("span.scale", {}, limits[0], el("i"), limits[1]) : el("span.dim", {}, `${type} ${codec}`);
    const caption = el("figcaption", {}, el("b", { title: name }, name), scale);
    const frame = el("div.frame", {}, this.image, this.note);
    frame.style.aspectRatio = aspect;
    frame.onclick = () => (document.fullscreenElement ? document.exitFullscreen() : frame.requestFullscreen?.());
    this.element = el(aspect > 1.2 ? "figure.card.wide" : "figure.card", {}, caption, frame);
    this.element.dataset.field = name;
  }

  show({ picture, image, error, absent, age }) {
    if (image) {
      image.alt = this.image.alt;
      image.classList.toggle("coarse", image.naturalWidth <= 128);
      this.image.replaceWith(image);
      this.image = image;
    }
    this.image.hidden = !image;
    const lacking = absent && (age ? `Stale: the latest frame is ${age} old` : "No frame at this step");
    const reason = error ?? lacking ?? (picture ? "This frame cannot be decoded." : "No final value");
    this.note.textContent = image ? "" : reason;
  }
}

async function fetchMoment(query) {
  const moment = await ask("step", query);
  const decode = async (field) => {
    const image = el("img", { src: field.picture });
    field.image = await image.decode().then(() => image, () => null);
  };
  await Promise.all(moment.fields.filter((field) => field.picture).map(decode));
  return moment;
}

export class Player {
  id = null;
  step = 0;
  window = new WindowPanel(() => this.#show());
  #episode = null;
  #axis = null;
  #views = new Map();
  #range = [0, 1];
  #playing = null;
  #moments = new Map();
  #moved;

  constructor(moved) {
    this.#moved = moved;
    $("play").onclick = () => this.toggle();
    $("scrubber").oninput = () => this.seek($("scrubber").valueAsNumber);
    $("zoom-in").onclick = () => this.zoom(1 / 4);
    $("zoom-out").onclick = () => this.zoom(4);
  }

  update(store) {
    this.window.suggestion = store.window;
    return this.id === null ? null : this.#load();
  }

  open(id, step) {
    [this.id, this.step] = [id, step];
    this.#moved();
    return this.#load();
  }

  close(reason) {
    this.#pause();
    this.#episode = null;
    $("player").hidden = true;
    $("empty").textContent = reason;
  }

  seek(step) {
    if (!this.#ready) return void (Number.isFinite(step) && (this.step = Math.max(0, step)));
    this.#pause();
    this.step = clamp(Math.round(step), 0, this.#last);
    this.#show();
  }

  zoom(factor) {
    if (this.#ready) this.#centre(Math.round((this.#range[1] - this.#range[0]) * factor));
  }

  async toggle() {
    if (this.#playing || !this.#ready) return this.#pause();
    const turn = (this.#playing = {});
    $("play").ariaLabel = "Pause";
    if (this.step >= this.#last) this.step = 0;
    // The clock decides the step, so slow decoding drops frames and keeps the pace.
    let [before, owed] = [performance.now(), 0];
    try {
      await this.#show();
      while (this.#playing === turn && !(this.#ready && this.step >= this.#last)) {
        await new Promise(requestAnimationFrame);
        const now = performance.now();
        owed += (Math.min(now - before, 500) / 1000) * $("speed").value;
        before = now;
        if (this.#playing !== turn || !this.#ready) continue;
        const [stride, seconds] = this.#stepsWithin(owed);
        if (stride < 1) continue;
        owed -= seconds;
        this.step = Math.min(this.step + stride, this.#last);
        const shown = this.#show();
        for (let n = 1; stride === 1 && n <= AHEAD && this.step + n <= this.#last; n++) this.#moment(this.step + n);
        await shown;
      }
    } finally {
      if (this.#playing === turn) this.#pause();
    }
  }

  get #ready() {
    return this.#episode !== null && this.#episode.id === this.id;
  }

  /** The last step that can be shown, which is the final observation if there is one. */
  get #last() {
    return this.#episode.length - (this.#episode.final ? 0 : 1);
  }

  get #plots() {
    return [...this.#views.values()].filter((view) => view instanceof Plot);
  }

  /** Return how many steps are due within some seconds of this one, and the seconds that those take. */
  #stepsWithin(seconds) {
    const [axis, fps] = [this.#axis, this.#episode.fps ?? DEFAULT_FPS];
    if (!axis.timed) return [Math.floor(seconds * fps), Math.floor(seconds * fps) / fps];
    const due = axis.stepBy(axis.later(this.step, seconds));
    return [due - this.step, axis.place(due) - axis.place(this.step)];
  }

  #pause() {
    this.#playing = null;
    $("play").ariaLabel = "Play";
  }

  #centre(span) {
    span = Math.min(Math.max(span, 8), Math.max(this.#last, 1));
    const start = clamp(this.step - (span >> 1), 0, Math.max(0, this.#last - span));
    this.#range = [start, start + span];
    $("zoom-out").disabled = span >= this.#last;
    for (const plot of this.#plots) plot.setRange(this.#range);
  }

  #load = coalesced(async () => {
    const id = this.id;
    const episode = await ask("episode", { id }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (id !== this.id) return;
    if (!episode) return this.close(`Episode ${id} is not here. It was deleted, or is not among those selected.`);
    const changed = JSON.stringify(episode) !== JSON.stringify(this.#episode);
    if (changed) this.#build(episode);
    this.step = Math.min(this.step, this.#last);
    if (changed) this.#centre(Infinity);
    await this.#show();
  });

  #build(episode) {
    const alike = JSON.stringify(episode.fields) === JSON.stringify(this.#episode?.fields);
    const { id, task, length, key, attrs, fields } = (this.#episode = episode);
    this.#axis = new Axis(episode);
    this.#moments.clear();
    $("empty").textContent = "";
    $("player").hidden = false;
    $("scrubber").max = this.#last;
    Object.assign($("task"), { textContent: task || `Episode ${id}`, title: task });
    const labels = key === null ? attrs : [...attrs, ["key", key]];
    const short = labels.filter(([name, text]) => name.length + text.length <= SHORT_ATTR).slice(0, 4);
    const timed = length > 1 && episode.times && (episode.times[length - 1] * length) / (length - 1);
    const seconds = timed || (episode.fps && length / episode.fps);
    const facts = [
      task && [`Episode ${id}`],
      [`${grouped(length)} ${plural(length, "step")}`],
      seconds && [duration(seconds)],
      [ending(episode.ending)],
      ...short.map(([name, text]) => [`${name} `, el("b", {}, text)]),
    ];
    $("facts").replaceChildren(...facts.filter(Boolean).map((parts) => el("li", {}, ...parts)));
    const values = fields.filter((field) => field.kind === "value").map((f) => [f.name, f.value ?? f.error]);
    const details = [...values, ...labels.filter((label) => !short.includes(label))];
    $("details").replaceChildren(...details.flatMap(([name, text]) => [el("dt", {}, name), el("dd", {}, text)]));
    // Keeping the views keeps their scroll position and chosen dimensions from one episode to the next.
    if (!alike) this.#layOut(fields);
    for (const plot of this.#plots) [plot.id, plot.axis] = [id, this.#axis];
  }

  #layOut(fields) {
    const old = this.#views;
    const view = (field) => {
      if (["colour", "depth", "labels"].includes(field.kind)) return new Camera(field);
      const kept = old.get(field.name);
      return JSON.stringify(kept?.field) === JSON.stringify(field) ? kept : new Plot(field, (step) => this.seek(step));
    };
    this.#views = new Map(fields.filter((field) => field.kind !== "value").map((field) => [field.name, view(field)]));
    const cameras = [...this.#views.values()].filter((view) => view instanceof Camera);
    $("cameras").replaceChildren(...cameras.map((camera) => camera.element));
    $("plots").replaceChildren(...this.#plots.map((plot) => plot.element));
  }

  #moment(step) {
    const query = { id: this.id, step, ...this.window.query };
    const key = JSON.stringify(query);
    if (!this.#moments.has(key)) {
      const moment = fetchMoment(query);
      moment.catch(() => this.#moments.delete(key));
      this.#moments.set(key, moment);
      if (this.#moments.size > 4 * AHEAD) this.#moments.delete(this.#moments.keys().next().value);
    }
    return this.#moments.get(key);
  }

  #show = coalesced(async () => {
    if (!this.#ready) return;
    const [episode, step] = [this.#episode, this.step];
    $("scrubber").value = step;
    const moment = await this.#moment(step).catch((error) => {
      if (error.status !== 404) throw error; // Otherwise it was trimmed or deleted, as the next poll will tell.
    });
    if (!moment || episode !== this.#episode) return;
    if (step < this.#range[0] || step > this.#range[1]) this.#centre(this.#range[1] - this.#range[0]);
    const windows = new Map(moment.window?.entries?.map((entry) => [entry.name, entry]));
    for (const field of moment.fields) this.#views.get(field.name)?.show(field, step, windows.get(field.name));
    this.window.show(moment.window);
    const where = ["step ", el("b", {}, grouped(step)), ` / ${grouped(episode.length - 1)}`];
    if (this.#axis.timed) where.push(` · ${this.#axis.place(step).toFixed(3)} s`);
    $("position").replaceChildren(...(step === episode.length ? ["final observation"] : where));
    $("scrubber").style.setProperty("--share", step / (this.#last || 1));
    Object.assign($("player").dataset, { episode: episode.id, step });
    this.#moved();
  });
}
