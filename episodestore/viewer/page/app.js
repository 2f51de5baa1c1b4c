// Ties the table, the player and the marks together, and follows the store, the address and the keys.

import { $, ask, copy, duration, el, grouped, plural } from "./dom.js";
import { Marks } from "./marks.js";
import { Player } from "./player.js";
import { Table } from "./table.js";

const POLL_MS = 1000;

const marks = new Marks(() => {
  table.draw();
  showMark();
});
const table = new Table(marks, (id) => open(id));
const player = new Player(rememberPlace);
let store = null;
let remembering = null;

function open(id, step = 0) {
  table.select(id);
  showMark();
  return player.open(id, step);
}

function showMark() {
  $("mark").ariaPressed = marks.has(table.selected);
  $("mark").textContent = marks.has(table.selected) ? "Marked" : "Mark";
}

function link() {
  const place = new URLSearchParams({ episode: player.id, step: player.step, ...player.window.query });
  return `${location.origin}${location.pathname}#${place}`;
}

// Browsers limit how often the address may change, and playing would pass that limit.
function rememberPlace() {
  remembering ??= setTimeout(() => {
    remembering = null;
    history.replaceState(null, "", link());
  }, 350);
}

function followLink() {
  const place = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d{1,15}$/.test(place.get(name)) ? Number(place.get(name)) : null);
  if (whole("episode") === null) return;
  player.window.set(place.get("window"), place.get("pad"));
  return open(whole("episode"), whole("step") ?? 0);
}

function rates({ min_fps, max_fps }) {
  const [low, high] = [min_fps, max_fps].map((fps) => +fps.toFixed(2));
  return low === high ? low : `${low} to ${high}`;
}

function showTotals() {
  const name = store.path.split(/[/\\]/).filter(Boolean).pop();
  const unit = Math.min(4, Math.floor(Math.log10(store.bytes || 1) / 3));
  const totals = [
    store.earlier_version && [`version ${store.earlier_version},`, "not the current one"],
    [grouped(store.episodes), (store.selected ? "selected " : "") + plural(store.episodes, "episode")],
    [grouped(store.steps), plural(store.steps, "step")],
    store.duration && [(store.duration.estimated ? "about " : "") + duration(store.duration.seconds), `at ${rates(store.duration)} fps`],
    store.tasks.some(Boolean) && [grouped(store.num_tasks), plural(store.num_tasks, "task")],
    [(store.bytes / 1000 ** unit).toFixed(unit ? 1 : 0), ["B", "kB", "MB", "GB", "TB"][unit]],
  ];
  document.title = `${name} · episodestore`;
  Object.assign($("name"), { textContent: name, title: store.path });
  $("totals").replaceChildren(...totals.filter(Boolean).map(([n, what]) => el("li", {}, el("b", {}, n), ` ${what}`)));
}

async function follow() {
  const latest = await ask("store");
  // After trouble, what failed meanwhile is asked for again.
  if (latest.version === store?.version && !$("trouble").textContent) return;
  $("trouble").textContent = "";
  store = latest;
  showTotals();
  await Promise.all([table.update(store), marks.update(store), player.update(store)]);
  if (table.selected === null) await followLink();
  if (table.selected === null) await table.move(1);
  if (table.selected === null) player.close("No episodes yet. They appear here as they are recorded.");
}

const report = (error) => ($("trouble").textContent = error.message);

async function poll() {
  if (!document.hidden || !store) await follow().catch(report);
  setTimeout(poll, POLL_MS);
}

const toggleMark = () => table.selected !== null && marks.set([table.selected], !marks.has(table.selected));
const KEYS = {
  " ": () => player.toggle(),
  ArrowLeft: (event) => player.seek(player.step - (event.shiftKey ? 10 : 1)),
  ArrowRight: (event) => player.seek(player.step + (event.shiftKey ? 10 : 1)),
  Home: () => player.seek(0),
  End: () => player.seek(Infinity),
  ArrowUp: () => table.move(-1),
  ArrowDown: () => table.move(1),
  "+": () => player.zoom(1 / 4),
  "=": () => player.zoom(1 / 4),
  "-": () => player.zoom(4),
  m: toggleMark,
  w: () => player.window.toggle(),
  "/": () => $("filter").focus(),
  "?": () => $("keys").togglePopover(),
};

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (target.matches("select, input:not([type=range], [type=checkbox])")) {
    if (key === "Enter" || key === "Escape") target.blur();
    return;
  }
  const action = KEYS[key.length === 1 ? key.toLowerCase() : key];
  const pressing = key === " " && target.matches("button, [type=checkbox]");
  if (!action || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
});
// A control that kept the focus after a click would swallow the keys.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
addEventListener("change", (event) => event.target.matches("select") && event.target.blur());
addEventListener("hashchange", followLink);
addEventListener("unhandledrejection", (event) => report(event.reason));
$("mark").onclick = toggleMark;
$("link").onclick = () => copy(link(), $("link"));
poll();
