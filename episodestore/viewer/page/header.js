// The frame of the page: the store's totals, and which view, drawer and controls are in sight.

import { $, el, redrawFor } from "./dom.js";
import { capital, duration, grouped, plural, size } from "./format.js";
import { canEdit, change, emit, on, state } from "./state.js";

function rates({ min_fps, max_fps }) {
  const [low, high] = [min_fps, max_fps].map((fps) => +fps.toFixed(2));
  return low === high ? low : `${low} to ${high}`;
}

function drawTotals() {
  const { store } = state;
  const name = store.path.split(/[/\\]/).filter(Boolean).pop();
  const time = store.duration && (store.duration.estimated ? "about " : "") + duration(store.duration.seconds);
  const totals = [
    [grouped(store.episodes), (store.selected ? "selected " : "") + plural(store.episodes, "episode")],
    [grouped(store.steps), plural(store.steps, "step")],
    time && [time, `at ${rates(store.duration)} fps`],
    store.tasks.some(Boolean) && [grouped(store.num_tasks), plural(store.num_tasks, "task")],
    size(store.bytes),
  ].filter(Boolean);
  document.title = `${name} · episodestore`;
  Object.assign($("name"), { textContent: name, title: store.path });
  redrawFor($("totals"), [totals, store.read_only], () => [
    store.read_only && el("li.badge", { title: capital(store.read_only) }, "read-only"),
    ...totals.map(([count, what]) => el("li", {}, el("b", {}, count), ` ${what}`)),
  ]);
}

function drawFrame() {
  if (!state.store) return;
  const { view, drawer, at, store } = state;
  document.body.dataset.view = view;
  document.body.classList.toggle("editing", canEdit());
  document.body.classList.toggle("writing", store.read_only === null);
  document.body.classList.toggle("saving", state.saving);
  $("drawer").hidden = drawer === null;
  $("drawer-title").textContent = capital(drawer ?? "");
  for (const name of ["history", "findings"]) $(name).hidden = drawer !== name;
  $("past").hidden = at === null && !store.earlier_version;
  $("past").lastElementChild.hidden = at === null;
  const tag = at === null || at === String(store.version) ? "" : `the tag ${at}, of `;
  const age = store.earlier_version ? ", not the current one" : "";
  $("past").firstChild.textContent = `This is ${tag}version ${store.version}${age}.`;
}

export function showView(view) {
  change({ view, playing: view === "grid" });
}

/** Open a drawer, or close it if it is open. It takes the focus, so that Tab goes on from there. */
export function toggleDrawer(name) {
  change({ drawer: state.drawer === name ? null : name });
  emit("drawer");
  $("drawer").focus();
}

on("store", drawTotals);
on("store mode", drawFrame);
