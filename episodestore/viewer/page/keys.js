// Leading keys and buttons to their commands, and listing the keys.

import { COMMANDS, GROUPS } from "./commands.js";
import { $, el } from "./dom.js";
import { capital } from "./format.js";
import { notify } from "./notices.js";
import { canEdit, on, state } from "./state.js";
import { act, isBusy } from "./turns.js";

const SYMBOLS = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Escape: "Esc",
  PageUp: "PgUp",
  PageDown: "PgDn",
};
const BY_KEY = new Map(Object.values(COMMANDS).flatMap((command) => (command.keys ?? []).map((key) => [key, command])));
const BUTTONS = [...document.querySelectorAll("[data-do]")].map((button) => [button, COMMANDS[button.dataset.do]]);

/** While a form is about to open, letters are meant for it, and must not be taken for commands. */
let formsToCome = 0;
let usedPointer = true;

const partsOf = (key) => key.split(/\+(?=.)/).map((part) => SYMBOLS[part] ?? capital(part));
const isAllowed = ({ edit, when }) => state.store !== null && (!edit || canEdit()) && (when?.() ?? true);

async function run(command) {
  if (command.instant) return command.run();
  const explain = () => command.otherwise && canEdit() && notify(command.otherwise);
  if (command.asks) formsToCome++;
  await act(() => (isAllowed(command) ? command.run() : explain()));
  if (command.asks) formsToCome--;
}

/** Shift counts only where it does not choose the character, and Caps Lock never. */
function nameOf({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  const isSign = key.length === 1 && key.toLowerCase() === key.toUpperCase();
  const name = key === " " ? "Space" : key.length === 1 ? key.toLowerCase() : key;
  if (isSign && altKey && !metaKey && /[[\]]/.test(key)) return name; // Many layouts need Alt or AltGr for these.
  return [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && !isSign && "Shift", name]
    .filter(Boolean)
    .join("+");
}

addEventListener("keydown", (event) => {
  const { key } = event;
  // What has just been closed or hidden has the focus until the next frame.
  const target = event.target.checkVisibility() ? event.target : document.body;
  usedPointer = false;
  if (key === "?" && $("keys").open) return $("keys").close();
  if (document.querySelector("dialog[open]") || event.isComposing) return;
  if (target.matches("select, input:not([type=range], [type=checkbox])")) {
    if (key === "Escape" || (key === "Enter" && !target.form)) target.blur();
    return;
  }
  const command = BY_KEY.get(nameOf(event));
  const isPressing = (key === " " || key === "Enter") && target.matches("button, [type=checkbox]");
  if (!command || isPressing) return;
  event.preventDefault();
  if (!formsToCome && !(event.repeat && (!command.repeats || isBusy()))) run(command);
});

// A control that kept the focus after a click would swallow the keys. One that was reached by the keyboard keeps it.
const release = (control) => usedPointer && !control?.closest("dialog") && control?.blur();
addEventListener("pointerdown", () => (usedPointer = true), { capture: true });
addEventListener("click", (event) => event.detail && release(event.target.closest("button, [type=checkbox]")), {
  capture: true,
});
addEventListener("change", (event) => event.target.matches("select") && release(event.target));

for (const [button, command] of BUTTONS) {
  const key = command.keys && partsOf(command.keys[0]).join("+");
  // A second click of a pair would act on whatever the first has brought.
  button.onclick = (event) => (event.detail > 1 && button.closest("#actions")) || run(command);
  if (key) button.title = `${command.help} (${key})`;
  if (button.matches(".keyed")) button.append(el("kbd", { ariaHidden: true }, key));
}

on("store episode place step marks mode", () => {
  for (const [button, command] of BUTTONS) {
    button.ariaDisabled = !command.instant && !isAllowed(command);
    if (command.pressed) button.ariaPressed = command.pressed();
  }
});

function helpLine({ keys, help, edit }) {
  const chord = (key) => el("span", {}, ...partsOf(key).map((part) => el("kbd", {}, part)));
  return el(edit ? "div.edits" : "div", {}, el("dt", {}, help), el("dd", {}, ...keys.slice(0, 2).map(chord)));
}

for (const [title, commands] of Object.entries(GROUPS)) {
  const listed = Object.values(commands).filter((command) => command.keys);
  const section = listed.every((command) => command.edit) ? "section.edits" : "section";
  $("key-groups").append(el(section, {}, el("h3", {}, title), el("dl", {}, ...listed.map(helpLine))));
}
