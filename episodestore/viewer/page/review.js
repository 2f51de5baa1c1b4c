// Review: each take plays as it opens, and a verdict leads to the next that has none. The store holds the progress.

import { ask, upon } from "./api.js";
import { $, styled } from "./dom.js";
import { grouped } from "./format.js";
import { go } from "./navigate.js";
import { notify } from "./notices.js";
import { change, on, order, state } from "./state.js";
import * as table from "./table.js";
import { act, coalesced } from "./turns.js";

let started = null;

function progress() {
  const after = state.episode ? { after: state.episode.id } : {};
  return ask("progress", { ...order(), ...after, attribute: state.verdict });
}

const isJudged = () => new Map(state.episode.attrs).has(state.verdict);

/** Return the id of the next take to judge. When all have a verdict, a second pass goes down the list. */
export async function nextToJudge() {
  return (await progress()).next ?? (await table.rowAt((state.place ?? Infinity) + 1))?.id;
}

export async function skip() {
  const { next } = await progress();
  if (next === null) notify(`No other listed episode lacks ${state.verdict}.`);
  else await go(next);
}

async function begin() {
  const { next } = await progress();
  if (next !== null && (!state.episode || isJudged())) await go(next);
  started = null;
  change({ reviewing: true, onMarked: false, view: "player" });
}

export const toggle = () => (state.reviewing ? change({ reviewing: false, playing: false }) : begin());

const drawProgress = coalesced(async () => {
  if (!state.reviewing) return;
  const { total, judged, failures } = await progress().catch(upon(400, { total: 0, judged: 0, failures: 0 }));
  const isDone = total > 0 && judged === total;
  styled($("progress"), { "good-share": (judged - failures) / (total || 1), "bad-share": failures / (total || 1) });
  Object.assign($("progress"), { ariaValueMax: total, ariaValueNow: judged });
  const count = isDone ? `All ${grouped(total)}` : `${grouped(judged)} of ${grouped(total)}`;
  $("judged").textContent = `${count} judged, ${grouped(failures)} failed`;
  $("judged").title = isDone ? "To start afresh, judge under another name, such as keep." : "";
});

/** The chosen attribute outlasts the review, so its buttons say what they set. */
function nameButton(command, usual, value) {
  const words = document.querySelector(`[data-do=${command}]`).firstChild;
  words.textContent = state.verdict === "success" ? usual : `${state.verdict}: ${value}`;
}

let shownFor = null;

on("list", drawProgress);
on("mode", () => {
  $("review").hidden = !state.reviewing;
  if (document.activeElement !== $("verdict")) $("verdict").value = state.verdict;
  nameButton("success", "Success", true);
  nameButton("failure", "Failure", false);
  const subject = state.reviewing && state.verdict;
  if (subject !== shownFor) drawProgress();
  shownFor = subject;
});
on("place mode", () => {
  if (!state.reviewing || state.view !== "player" || !state.episode || started === state.episode.id) return;
  started = state.episode.id;
  change({ playing: true });
});

$("verdict").onchange = () => {
  change({ verdict: $("verdict").value.trim() || "success" });
  act(begin);
};
