// The controls of the list: the filter, the order, and clicks on rows.

import { ask } from "./api.js";
import { sortedScore } from "./columns.js";
import { $, el, redrawFor } from "./dom.js";
import * as marks from "./marks.js";
import { go, reorder } from "./navigate.js";
import { change, emit, on, state } from "./state.js";
import * as table from "./table.js";
import { act, inTurn } from "./turns.js";

const TYPING_MS = 250;

let typing = null;
let lastMarked = null;

/** A filter that the server refuses leaves the list as it is. */
async function applyFilter() {
  const filter = $("filter").value.trim();
  let problem = "";
  if (filter !== state.filter) {
    await ask("rows", { filter, sort: state.sort, first: 0, count: 0 }).catch((error) => {
      if (error.status !== 400 && error.status !== 404) throw error;
      problem = error.message;
    });
    if (!problem) await reorder({ filter });
  }
  $("filter-error").textContent = problem;
}

function filterNow() {
  clearTimeout(typing);
  typing = null;
  return inTurn(applyFilter);
}

export function setFilter(text) {
  $("filter").value = text;
  return filterNow();
}

export const filterHas = (term) => ` ${state.filter} `.includes(` ${term} `);

/** Add a term to the filter in the place of any of its `rivals`, or take it out if it is there. */
export function toggleTerm(term, rivals = []) {
  const rest = [term, ...rivals].reduce((text, old) => text.replace(` ${old} `, " "), ` ${state.filter} `).trim();
  return setFilter(filterHas(term) ? rest : `${rest} ${term}`.trim());
}

export async function markAll() {
  if (marks.size() === table.held.total) marks.clear();
  else marks.set(await table.listedIds(), true);
}

/** Mark one episode, or with `isRange` all from the one that was marked before. */
export async function mark(id, isMarked, isRange) {
  const places = await Promise.all([id, isRange ? (lastMarked ?? id) : id].map(table.placeOf));
  lastMarked = id;
  if (places[0] === null) return;
  const isAlone = places[1] === null || places[0] === places[1];
  const rows = { first: Math.min(...places), stop: Math.max(...places) + 1 };
  marks.set(isAlone ? [[id, id]] : await table.listedIds(rows), isMarked);
}

/** A box shows what is marked, even if the click that ticked it came to nothing. */
const ticking = (action) => act(action).then(() => emit("marks"));

/** Handle a click on something that stands for an episode, or on its box. */
export function choose(event) {
  const element = event.target.closest("[data-id]");
  if (!element) return;
  const id = Number(element.dataset.id);
  const { type, checked } = event.target;
  if (type === "checkbox") return ticking(() => mark(id, checked, event.shiftKey));
  if (state.view === "overview") change({ view: "player" });
  act(() => go(id));
}

function drawScores() {
  const scores = Object.entries(state.store.scores);
  const option = ([value, { title, meaning }]) => el("option", { value, title: meaning }, title);
  redrawFor($("sort"), scores, () => [el("option", { value: "" }, "Scores"), ...scores.map(option)]);
  if (document.activeElement !== $("sort")) $("sort").value = sortedScore() ?? "";
}

$("filter").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(filterNow, TYPING_MS);
};
// Asking has the server read all attributes while the filter is being typed, which in a large store takes a second.
$("filter").onfocus = async () => {
  $("filter").title = `Compare any of: ${["id", "steps", "task", "ending", ...(await ask("attributes"))].join(", ")}`;
};
$("filter").onblur = () => typing && filterNow();
$("sort").onchange = () => {
  const score = $("sort").value;
  inTurn(async () => {
    if (score && state.store.checkup === "off") await ask("store", { examine: "" });
    await reorder({ sort: score ? `-scores.${score}` : "id" });
  });
};
$("head").onclick = ({ target: { name, type } }) => {
  if (type === "checkbox") ticking(markAll);
  else if (name) inTurn(() => reorder({ sort: state.sort === name ? `-${name}` : name }));
};
$("rows").onclick = choose;
on("list", drawScores);
on("store", () => $("filter-error").textContent && !typing && filterNow()); // It may wait for a score.
