// Marked episodes, and the command that edits them. The server does the quoting; only digits are added here.

import { $, ask, coalesced, copy, el, grouped } from "./dom.js";

const CAN_UNDO = "The command prints the undo that takes it back.";
const MOST_RUNS = 2000; // For one command: systems limit an argument's size.

function* idsIn(runs) {
  for (const [first, last] of runs) for (let id = first; id <= last; id++) yield id;
}

export class Marks {
  #ids = new Set();
  #store = null;
  #changed;

  constructor(changed) {
    this.#changed = changed;
    $("marks").oninput = () => this.#draw();
    $("unmark").onclick = () => this.set([...this.#ids], false);
    $("copy").onclick = async () => {
      await this.#draw();
      if ($("command").textContent) copy($("command").textContent, $("copy"));
    };
  }

  get size() {
    return this.#ids.size;
  }

  has(id) {
    return this.#ids.has(id);
  }

  set(ids, on) {
    for (const id of ids) on ? this.#ids.add(id) : this.#ids.delete(id);
    try {
      sessionStorage.setItem(this.#store.path, JSON.stringify(this.#runs));
    } catch {
      // Without storage, marks last until the page is reloaded.
    }
    this.#changed();
    this.#draw();
  }

  setRuns(runs, on) {
    this.set(idsIn(runs), on);
  }

  /** Forget the marks of episodes that have gone: a command that named one would be refused. */
  async update(store) {
    const other = store.path !== this.#store?.path;
    const tasks = store.tasks.filter(Boolean);
    if (other || `${store.tasks}` !== `${this.#store.tasks}`) {
      $("tasks").replaceChildren(...tasks.map((value) => el("option", { value })));
    }
    this.#store = store;
    if (other) this.#ids = new Set(idsIn(this.#kept));
    if (!this.size) return;
    const gone = new Set(this.#ids);
    for (const id of idsIn(await ask("ids"))) gone.delete(id);
    this.set(gone, false);
  }

  get #kept() {
    try {
      return JSON.parse(sessionStorage.getItem(this.#store.path)) ?? [];
    } catch {
      return [];
    }
  }

  get #runs() {
    const runs = [];
    for (const id of Float64Array.from(this.#ids).sort()) {
      if (runs.at(-1)?.[1] === id - 1) runs.at(-1)[1] = id;
      else runs.push([id, id]);
    }
    return runs;
  }

  #draw = coalesced(async () => {
    const verb = document.querySelector("[name=verb]:checked").value;
    $("marks").hidden = !this.size;
    $("labels").hidden = verb !== "relabel";
    $("marked").textContent = `${grouped(this.size)} marked`;
    const labels = verb === "relabel" ? { task: $("new-task").value, set: $("new-attrs").value } : {};
    const lines = [];
    let note = this.#store.remote ? "A bucket is read-only: run this on the local store, then publish again." : CAN_UNDO;
    try {
      const [before, after] = (await ask("commands", labels))[verb];
      if (verb === "relabel" && !after) throw new Error("Give a new task, attributes, or both.");
      const parts = this.#runs.map(([a, b]) => (a === b ? a : `${a}${b - a > 1 ? "-" : ","}${b}`));
      while (parts.length) lines.push(before + parts.splice(0, MOST_RUNS) + after);
    } catch (error) {
      note = error.message;
    }
    $("command").textContent = lines.join("\n");
    $("command-note").textContent = note;
    $("copy").disabled = !lines.length;
  });
}
