// What is said of the shown episode: its task and facts above the cameras, and its details under the plots.

import { $, el, redrawFor } from "./dom.js";
import { findingRow } from "./findings.js";
import { counted, duration, ending, verdict } from "./format.js";
import { on, state } from "./state.js";

const SHORT_ATTR = 24;
const MOST_SHORT = 4;

function secondsOf({ length, times, fps }) {
  const timed = length > 1 && times && (times[length - 1] * length) / (length - 1);
  return timed || (fps && length / fps);
}

function draw() {
  if (!state.episode) return;
  const { id, task, length, key, attrs, fields, scores, findings } = state.episode;
  Object.assign($("task"), { textContent: task || `Episode ${id}`, title: task });
  const labels = key === null ? attrs : [...attrs, ["key", key]];
  const judged = attrs.find(([name, text]) => name === state.verdict && text.length <= SHORT_ATTR);
  const others = labels.filter((label) => label !== judged);
  const short = others.filter(([name, text]) => name.length + text.length <= SHORT_ATTR).slice(0, MOST_SHORT);
  const seconds = secondsOf(state.episode);
  const scored = Object.entries(scores).map(([name, score]) => ({ name, ...score, ...state.store.scores[name] }));
  const suspect = ({ name, text, meaning }) => [`${name} `, el("b.suspect", { title: meaning }, text)];
  const facts = [
    task && [`Episode ${id}`],
    judged && [`${state.verdict} `, verdict(judged[1])], // Early, as a phone has room for few.
    [counted(length, "step")],
    seconds && [duration(seconds)],
    [ending(state.episode.ending)],
    ...short.map(([name, text]) => [`${name} `, el("b", {}, text)]),
    ...scored.filter((score) => score.suspect).map(suspect),
  ];
  $("facts").replaceChildren(...facts.filter(Boolean).map((parts) => el("li", {}, ...parts)));
  const details = [
    ...fields.filter((field) => field.kind === "value").map((field) => [field.name, field.value ?? field.error]),
    ...others.filter((label) => !short.includes(label)),
    ...scored.map(({ name, text, meaning }) => [name, text, meaning]),
  ];
  const entry = ([name, text, title = ""]) => [el("dt", { title }, name), el("dd", {}, text)];
  redrawFor($("details"), details, () => details.flatMap(entry));
  redrawFor($("alerts"), findings, () => findings.map((finding, n) => findingRow(finding, n, { titled: true })));
}

on("episode mode", draw);
