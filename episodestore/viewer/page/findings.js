// The doctor's findings: one as a row with its fix, and the panel that has those of all listed episodes.

import { ask, upon } from "./api.js";
import { filterHas, toggleTerm } from "./choosing.js";
import { $, el, redrawFor } from "./dom.js";
import { capital, grouped } from "./format.js";
import { go, refresh } from "./navigate.js";
import * as player from "./player.js";
import { preview } from "./preview.js";
import { change, on, state } from "./state.js";
import { act, coalesced } from "./turns.js";

async function visit({ episode, ranges }) {
  const step = ranges[0]?.[0] ?? 0;
  if (episode !== null && episode !== state.episode?.id) await go(episode, step);
  change({ view: "player" });
  player.seek(step);
}

/** `key` tells it from its neighbours. In the panel, the heading has the title, and the row names the episode. */
export function findingRow(finding, key, { titled }) {
  const { level, title, episode, field, message, fix, remedy } = finding;
  const lead = titled ? title : episode !== null && `Episode ${episode}`;
  const words = [
    lead && el("b", {}, `${lead} `),
    field && el("code", {}, `${field} `),
    lead || field ? message : capital(message),
  ];
  const onclick = () => act(() => visit(finding));
  const text =
    episode === null ? el("p", {}, ...words) : el("button.text", { onclick, name: `visit ${key}` }, ...words);
  const mend = () => act(() => preview([fix], remedy));
  const label = titled ? `${remedy}…` : "Fix…";
  const button = fix && el("button.small.edits", { onclick: mend, name: `fix ${key}`, title: remedy }, label);
  return el("div.finding", {}, titled && el(`i.level.${level}`), text, button);
}

function group({ check, level, title, advice, count, fixes, findings }) {
  const term = `finding=${check}`;
  const fixAll = async () => preview(await ask("fixes", { check, filter: state.filter }), `Fix: ${title}`);
  const list = {
    name: term,
    ariaPressed: filterHas(term),
    title: "List only these episodes",
    onclick: () => toggleTerm(term),
  };
  const heading = el(
    "div.heading",
    {},
    el(`i.level.${level}`),
    el("h3", {}, title, el("span.badge", {}, grouped(count))),
    findings.some((finding) => finding.episode !== null) && el("button.small", list, "List"),
    fixes > 1 && el("button.small.edits", { name: `fix ${check}`, onclick: () => act(fixAll) }, "Fix all…"),
  );
  const rows = findings.map((finding, n) => findingRow(finding, `${check} ${n}`, { titled: false }));
  const more = count > rows.length && el("p.dim", {}, `and ${grouped(count - rows.length)} more`);
  const adviceParts = advice.split("`").map((part, n) => (n % 2 ? el("code", {}, part) : part));
  const element = el("section", {}, heading, advice !== "" && el("p.dim", {}, ...adviceParts), ...rows, more);
  element.dataset.check = check;
  return element;
}

function status(isEmpty) {
  const { checkup, checkup_error: error } = state.store;
  if (error) return el("p.error", {}, capital(error));
  if (checkup === "running") return el("p.dim", {}, "Checking the episodes. You can work meanwhile.");
  if (checkup === "done") {
    const among = state.filter ? "the listed episodes" : "these episodes";
    return (isEmpty || state.filter) && el("p.dim", {}, `${isEmpty ? "Nothing was found in" : "For"} ${among}.`);
  }
  const start = el(
    "button.primary",
    { name: "start", onclick: () => act(() => refresh({ examine: "" })) },
    "Run the checks",
  );
  return el(
    "section",
    {},
    el("p.dim", {}, "The checks and the scores read the whole store, and decode every frame."),
    start,
  );
}

const load = coalesced(async () => {
  if (state.drawer !== "findings") return;
  const groups = await ask("findings", { filter: state.filter }).catch(upon(400, []));
  const { checkup, checkup_error: error } = state.store;
  redrawFor($("findings"), [groups, checkup, error, state.filter], () => [
    status(!groups.length),
    ...groups.map(group),
  ]);
});

on("list drawer", load);
on("store", () => {
  const { findings, checkup } = state.store;
  $("finding-count").textContent = findings ? grouped(findings) : checkup === "running" ? "…" : "";
  document.body.dataset.checkup = checkup;
});
