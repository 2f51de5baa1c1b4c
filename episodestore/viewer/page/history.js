// The history panel: versions to show, undo or restore, and tags that name training sets.

import { ask } from "./api.js";
import { $, copy, el, redrawFor } from "./dom.js";
import { capital, counted } from "./format.js";
import { showVersion } from "./navigate.js";
import { notify } from "./notices.js";
import { save } from "./saving.js";
import { on, state } from "./state.js";
import * as table from "./table.js";
import { act, coalesced } from "./turns.js";

const PAGE = 100;
const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

let count = PAGE;

const button = (selector, name, text, action) =>
  el(selector, { name, ariaLabel: name, onclick: () => act(action) }, text);

async function restore(version, newest) {
  const error = await save("restore", { version, newest }, { words: `Restored version ${version}` });
  if (!error) await showVersion(null);
}

function versionRow({ version, time, summary, tags, is_edit: isEdit, undone }, n, [newest]) {
  const isShown = version === state.store.version;
  const canRestore = n > 0 && state.at === String(version); // A tag may show only a part of its version.
  const bringBack = () => restore(version, newest.version);
  const takeBack = () => save("undo", { version }, { words: `Took back version ${version}` });
  const show = () => showVersion(n ? String(version) : null);
  const about = [time && WHEN.format(new Date(time)), undone && "undone", !n && "current"].filter(Boolean).join(" · ");
  const names = tags.map((tag) => el("span.badge", {}, tag));
  return el(
    undone ? "li.undone" : "li",
    { ariaCurrent: isShown },
    el("b", {}, String(version)),
    el("div", {}, el("p", {}, capital(summary)), el("p.dim", {}, about, ...names)),
    isEdit && !undone && button("button.small.edits", `Undo version ${version}`, "Undo", takeBack),
    canRestore && button("button.small.writes", `Restore version ${version}`, "Restore", bringBack),
    !isShown && button("button.small", `Show version ${version}`, "Show", show),
  );
}

function tagCard({ name, version, episodes, python }) {
  const about = `${episodes === null ? "all" : counted(episodes, "episode")} of version ${version}`;
  const copyLine = async () => (await copy(python)) && notify("Copied the line of Python.");
  return el(
    "div.card.tag",
    {},
    el("p", {}, el("b", {}, name), el("span.dim", {}, ` ${about}`)),
    button("button.small", `Show ${name}`, "Show", () => showVersion(name)),
    button("button.small", `Copy ${name}`, "Copy", copyLine),
    el("code", {}, python),
  );
}

const load = coalesced(async () => {
  if (state.drawer !== "history") return;
  const listed = counted(table.held.total, "episode");
  $("tag-note").textContent = `A tag keeps what the table lists, ${listed}, safe from later edits.`;
  const { versions, more, tags } = await ask("versions", { count });
  redrawFor($("tags"), tags, () => (tags.length ? [el("h3", {}, "Tags"), ...tags.map(tagCard)] : []));
  redrawFor($("versions"), [versions, state.store.version, state.at], () => versions.map(versionRow));
  $("older").hidden = !more;
});

async function tag() {
  const name = $("tag-name").value.trim();
  const { total, version } = table.held;
  if (!total) return notify("No episode is listed, so there is nothing to tag.", { failed: true });
  const [{ tags }, ids] = await Promise.all([ask("versions", { count: 0 }), table.listedIds()]).catch((error) => {
    notify(`Not saved: ${error.message}`, { failed: true });
    throw error;
  });
  const back = tags.some((old) => old.name === name) ? undefined : ["untag", { name }];
  const words = `Tagged ${counted(total, "episode")} as ${name}`;
  const error = await save("tag", { name, version, ids }, { words, back });
  if (!error) $("tag-name").value = "";
}

$("tag-form").onsubmit = (event) => {
  event.preventDefault();
  act(tag);
};
$("older").onclick = () => {
  count += PAGE;
  load();
};
on("list drawer", load);
