// The episode table. The server filters and sorts; only the rows in sight are fetched and drawn.

import { $, address, ask, clamp, coalesced, el, ending, grouped } from "./dom.js";

const ROW = 40;
const MARGIN = 30; // Rows fetched beyond each edge.
const TALLEST = 8e6; // Browsers limit an element's height, so beyond this the scrollbar is scaled.

export class Table {
  selected = null;
  #sort = "id";
  #total = 0;
  #first = 0;
  #rows = [];
  #stale = true;
  #drawn = new Map();
  #lastMarked = null;
  #moving = Promise.resolve();
  #store;
  #marks;
  #open;

  constructor(marks, open) {
    this.#marks = marks;
    this.#open = open;
    $("scroller").onscroll = () => {
      this.draw();
      this.#load();
    };
    new ResizeObserver(() => this.#store && this.#load()).observe($("scroller"));
    $("filter").oninput = () => this.#restart();
  }

  update(store) {
    this.#store = store;
    this.#stale = true;
    this.#drawHead();
    return this.#load();
  }

  /** Highlight an episode, and scroll to it. */
  async select(id) {
    this.selected = id;
    this.draw();
    const place = await ask("place", { ...this.#query, id }).catch(() => null);
    if (place === null || id !== this.selected) return;
    const offset = clamp(this.#offset, (place + 1) * ROW - $("scroller").clientHeight, place * ROW);
    $("scroller").scrollTop = offset / this.#scale;
  }

  /** Open the episode some rows away. Quick presses queue up, so that each one counts. */
  move(rows) {
    const go = async () => {
      const place = this.selected === null ? null : await ask("place", { ...this.#query, id: this.selected });
      const first = place === null ? 0 : Math.max(0, place + rows);
      const [row] = (await ask("rows", { ...this.#query, first, count: 1 })).rows;
      if (row && row.id !== this.selected) this.#open(row.id);
    };
    return (this.#moving = this.#moving.then(go, go));
  }

  get #query() {
    return { filter: $("filter").value, sort: this.#sort };
  }

  get #scale() {
    const [height, sight] = [this.#total * ROW, $("scroller").clientHeight];
    return height > TALLEST ? (height - sight) / (TALLEST - sight) : 1;
  }

  get #offset() {
    return $("scroller").scrollTop * this.#scale;
  }

  get #inSight() {
    return [Math.floor(this.#offset / ROW), Math.ceil((this.#offset + $("scroller").clientHeight) / ROW)];
  }

  #restart() {
    this.#stale = true;
    $("scroller").scrollTop = 0;
    this.#drawHead();
    this.#load();
  }

  #load = coalesced(async () => {
    const [from, to] = this.#inSight;
    const held = from >= this.#first && Math.min(to, this.#total) <= this.#first + this.#rows.length;
    if (this.#stale || !held) {
      this.#stale = false;
      const first = Math.max(0, from - MARGIN);
      let problem = "";
      const found = await ask("rows", { ...this.#query, first, count: to + MARGIN - first }).catch((error) => {
        if (error.status !== 400) throw error;
        problem = error.message;
        return { total: 0, rows: [] };
      });
      [this.#first, this.#rows, this.#total] = [first, found.rows, found.total];
      $("filter-error").textContent = problem;
      $("count").textContent = $("filter").value ? `${grouped(found.total)} of ${grouped(this.#store.episodes)}` : "";
      $("extent").style.height = `${Math.min(found.total * ROW, TALLEST)}px`;
    }
    this.draw();
  });

  #drawHead() {
    const { columns, cover, tasks, longest, last_id: lastId } = this.#store;
    const heads = [
      ["id", "id", `${(cover ? 40 : 0) + Math.max(3, `${lastId}`.length) * 9}px`],
      tasks.some(Boolean) && ["task", "task", "minmax(90px, 3fr)"],
      ["length", "steps", `minmax(${Math.max(48, grouped(longest).length * 8)}px, 0.5fr)`],
      ["ending", "end", "minmax(30px, 0.3fr)"],
      ...columns.map((name) => [`attrs.${name}`, name, "minmax(44px, 0.9fr)"]),
    ].filter(Boolean);
    $("table").style.setProperty("--columns", ["16px", ...heads.map((head) => head[2])].join(" "));
    const title = "Mark all that are listed";
    const all = el("input", { type: "checkbox", ariaLabel: title, title });
    all.onchange = async () => this.#marks.setRuns(await ask("ids", this.#query), all.checked);
    const cells = heads.map(([key, name]) => {
      const ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[this.#sort] ?? "none";
      const onclick = () => {
        this.#sort = this.#sort === key ? `-${key}` : key;
        this.#restart();
      };
      return el("span", { role: "columnheader", ariaSort }, el("button", { onclick, title: `Sort by ${name}` }, name));
    });
    // Rebuilding the head at each commit of a recording would lose clicks.
    const look = JSON.stringify([heads, this.#query]);
    if (look !== $("head").dataset.look) $("head").replaceChildren(all, ...cells);
    $("head").dataset.look = look;
  }

  draw() {
    if (!this.#store) return;
    if (!this.#marks.size) $("head").firstChild.checked = false;
    const [from, to] = this.#inSight;
    const start = Math.max(from, this.#first);
    const { columns, cover, tasks, longest } = this.#store;
    const drawn = new Map();
    for (const row of this.#rows.slice(start - this.#first, Math.max(0, to - this.#first))) {
      const look = JSON.stringify([row, columns, cover, tasks.some(Boolean)]);
      const element = this.#drawn.get(look) ?? this.#row(row);
      element.ariaSelected = row.id === this.selected;
      element.firstChild.checked = this.#marks.has(row.id);
      element.style.setProperty("--share", row.length / longest);
      drawn.set(look, element);
    }
    $("rows").style.top = `${$("scroller").scrollTop - this.#offset + start * ROW}px`;
    if ([...drawn.keys()].join() !== [...this.#drawn.keys()].join()) $("rows").replaceChildren(...drawn.values());
    this.#drawn = drawn;
  }

  #row({ id, length, task, ending: end, attrs }) {
    const { columns, cover, tasks } = this.#store;
    const values = new Map(attrs);
    const cell = (classes, title, ...children) => el(`span${classes}`, { role: "cell", title }, ...children);
    const box = el("input", { type: "checkbox", ariaLabel: `Mark episode ${id}` });
    box.onclick = (event) => {
      event.stopPropagation();
      this.#mark(id, box.checked, event.shiftKey);
    };
    const picture = cover ? el("img", { alt: "", onerror: () => (picture.style.opacity = 0) }) : null;
    // Rows that are only scrolled past cost the server no frame.
    if (picture) setTimeout(() => picture.isConnected && (picture.src = address("cover", { id, length })), 80);
    const row = el(
      "div.row",
      { role: "row", onclick: () => this.#open(id) },
      box,
      cell(".id", "", picture, String(id)),
      tasks.some(Boolean) && cell(".task", task, task),
      cell(".length", "", grouped(length)),
      cell(".end", "", ending(end)),
      ...columns.map((name) => {
        const text = values.get(name) ?? "";
        return cell(text === "false" && /success/i.test(name) ? ".no" : ".dim", text, text);
      }),
    );
    row.dataset.id = id;
    return row;
  }

  /** Mark one row, or with Shift all from the one marked before. */
  async #mark(id, on, range) {
    const other = range ? (this.#lastMarked ?? id) : id;
    this.#lastMarked = id;
    this.#marks.set([id], on);
    if (other === id) return;
    const places = await Promise.all([id, other].map((id) => ask("place", { ...this.#query, id })));
    if (places.includes(null)) return;
    for (let first = Math.min(...places), last = Math.max(...places); first <= last; first += 500) {
      const { rows } = await ask("rows", { ...this.#query, first, count: Math.min(500, last + 1 - first) });
      this.#marks.set(rows.map((row) => row.id), on);
    }
  }
}
