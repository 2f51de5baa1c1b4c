// One episode at one step: its cameras and its plots.

import { ask, upon } from "./api.js";
import { Axis } from "./axis.js";
import { Camera } from "./camera.js";
import { $, el, redraw } from "./dom.js";
import { clamp, grouped } from "./format.js";
import { forgetMoments, momentAt } from "./moments.js";
import { Plot } from "./plot.js";
import { change, emit, state } from "./state.js";
import { coalesced } from "./turns.js";
import * as windowPanel from "./window.js";

const FEWEST_STEPS = 8;

/** The step that is shown, or about to be. */
export let step = 0;
export let axis = null;
/** The episode that was asked for. It stays when that is deleted, so an undo brings it back on the screen. */
let wanted = null;
let views = new Map();
let range = [0, 1];

/** Return the last step that can be shown, which is the final observation if there is one. */
const lastOf = ({ length, final }) => length - (final ? 0 : 1);
export const lastStep = () => lastOf(state.episode);
export const isIdle = () => wanted === null;
export const isMissing = () => wanted !== null && state.episode === null;
export const isZoomed = () => range[1] - range[0] < lastStep();

const plots = () => [...views.values()].filter((view) => view instanceof Plot);

/** What the panels are drawn from, as opposed to the episode's labels. */
const contentOf = (episode) => JSON.stringify([episode?.id, episode?.digest, episode?.segments, episode?.fields]);

/** Show an episode. Until all of it has come, and if that fails, the one before stays. */
export async function open(id, at = 0) {
  forgetMoments();
  momentAt(id, at);
  await load(id, at);
}

export async function reload() {
  if (wanted !== null) await load(wanted);
}

async function load(id, at) {
  const episode = await ask("episode", { id }).catch(upon(404, null));
  if (!episode) {
    close(`Episode ${id} is not here. It was deleted, or is not among those selected.`);
    wanted = id;
    return;
  }
  const isNew = contentOf(episode) !== contentOf(state.episode);
  if (isNew && at === undefined) forgetMoments();
  const moment = await momentAt(id, Math.min(at ?? step, lastOf(episode))).catch(upon(404, null));
  if (isNew) layOut(episode);
  [wanted, state.episode] = [id, episode];
  step = Math.min(at ?? step, lastStep());
  if (isNew) centre(Infinity);
  $("empty").textContent = "";
  $("player").hidden = false;
  emit("episode");
  if (moment?.step === step) draw(moment);
  else show();
}

export function close(reason) {
  wanted = state.episode = null;
  $("player").hidden = true;
  $("empty").textContent = reason;
  emit("episode");
}

/** Go to a step, and return when it is on the screen. */
export function goTo(to) {
  if (!state.episode) return undefined;
  step = clamp(Math.round(to), 0, lastStep());
  return show();
}

/** Go to a step by hand, which stops playing. */
export function seek(to) {
  if (state.playing) change({ playing: false });
  goTo(to);
}

export function zoom(factor) {
  centre(Math.round((range[1] - range[0]) * factor));
  emit("mode");
}

function centre(span) {
  span = clamp(span, Math.min(FEWEST_STEPS, Math.max(lastStep(), 1)), Math.max(lastStep(), 1));
  const start = clamp(step - (span >> 1), 0, Math.max(0, lastStep() - span));
  range = [start, start + span];
  for (const plot of plots()) plot.setRange(range);
}

/** Keeping a view keeps its chosen dimensions from one episode to the next. */
function viewOf(field) {
  const kept = views.get(field.name);
  if (JSON.stringify(kept?.field) === JSON.stringify(field)) return kept;
  return ["colour", "depth", "labels"].includes(field.kind) ? new Camera(field) : new Plot(field, seek);
}

function layOut(episode) {
  axis = new Axis(episode);
  const fields = episode.fields.filter((field) => field.kind !== "value");
  views = new Map(fields.map((field) => [field.name, viewOf(field)]));
  redraw(
    $("cameras"),
    [...views.values()].map((view) => view instanceof Camera && view.element),
  );
  redraw(
    $("plots"),
    plots().map((plot) => plot.element),
  );
  for (const plot of plots()) [plot.id, plot.axis] = [episode.id, axis];
}

export const show = coalesced(async () => {
  const episode = state.episode;
  if (!episode) return;
  const moment = await momentAt(episode.id, step).catch(upon(404, null)); // The next poll tells what became of it.
  if (moment && contentOf(episode) === contentOf(state.episode)) draw(moment);
});

function draw(moment) {
  const { id, length } = state.episode;
  const at = moment.step;
  if (at < range[0] || at > range[1]) centre(range[1] - range[0]);
  const windows = new Map(moment.window?.entries?.map((entry) => [entry.name, entry]));
  for (const field of moment.fields) views.get(field.name)?.show(field, at, windows.get(field.name));
  windowPanel.show(moment.window);
  const where = ["step ", el("b", {}, grouped(at)), ` / ${grouped(length - 1)}`];
  if (axis.timed) where.push(` · ${axis.place(at).toFixed(3)} s`);
  $("position").replaceChildren(...(at === length ? ["final observation"] : where));
  Object.assign($("player").dataset, { episode: id, step: at });
  emit("step");
}

$("offsets").oninput = $("pad").onchange = show;
