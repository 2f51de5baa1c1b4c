// The form for the task, the ending and the attributes. Only what was changed in it is sent.

import { $, el, offer } from "./dom.js";
import { openForm } from "./forms.js";
import { save } from "./saving.js";
import { state } from "./state.js";
import { isOnMarked, target } from "./target.js";

/** `typed` is null for a value that does not fit on a line. */
function attrRow(name = "", typed = "") {
  const nameInput = el("input", { value: name, readOnly: name !== "", placeholder: "name", ariaLabel: "Name" });
  const ariaLabel = name || "Value";
  const valueInput = el("input", { defaultValue: typed ?? "(long value)", placeholder: "value", ariaLabel });
  if (name) nameInput.tabIndex = -1;
  if (typed === null) valueInput.onfocus = () => valueInput.select();
  return el("div", {}, nameInput, valueInput);
}

function changedAttrs() {
  const rows = [...$("new-attrs").children].map((row) => [...row.children]);
  const isChanged = ([name, value]) =>
    name.readOnly ? value.value !== value.defaultValue : name.value.trim() || value.value;
  const pair = ([name, value]) => [name.readOnly ? name.value : name.value.trim(), value.value || null];
  return rows.filter(isChanged).map(pair);
}

export function relabel() {
  const { name, body } = target();
  const { task = "", ending = "", typed = [] } = isOnMarked() ? {} : state.episode;
  offer($("tasks"), state.store.tasks.filter(Boolean));
  Object.assign($("new-task"), { value: task, placeholder: isOnMarked() ? "as it is" : "" });
  $("new-ending").value = ending;
  $("new-ending").options[0].hidden = !isOnMarked();
  $("new-attrs").replaceChildren(...typed.map((attr) => attrRow(...attr)), attrRow());
  const shownTask = $("new-task").value; // An input drops line breaks.
  openForm($("relabel"), `Relabel ${name}`, () => {
    const attrs = changedAttrs();
    if (attrs.some(([attr]) => !attr)) return new Error("A value needs a name.");
    const changes = {
      task: $("new-task").value === shownTask ? null : $("new-task").value,
      ending: $("new-ending").value === ending ? null : $("new-ending").value,
      attrs: attrs.length ? Object.fromEntries(attrs) : null,
    };
    if (Object.values(changes).every((value) => value === null)) return null;
    return save("relabel", { ...body, ...changes }, { words: `Relabelled ${name}` });
  });
  $("new-task").select();
}

// There is always an empty row for one more.
$("new-attrs").oninput = () => $("new-attrs").lastChild.firstChild.value && $("new-attrs").append(attrRow());
