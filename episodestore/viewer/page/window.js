// The panel that shows the sample of es.Windows at the current step.

import { $, el } from "./dom.js";
import { dimension } from "./format.js";
import { emit, state } from "./state.js";

const signed = (offset) => (offset > 0 ? `+${offset}` : `${offset}`.replace("-", "−"));

/** Give fractions one width, so that columns stand still while playing. A cell's tooltip has the other digits. */
function short(text) {
  const size = Math.abs(text);
  return size < 1000 ? Number(text).toFixed(size < 10 ? 3 : size < 100 ? 2 : 1) : text;
}

function grid({ name, type, unit, offsets, real, missing, pictures, labels, cells, more, fractions }) {
  /** Say whether an offset's value is missing or stale: in one dimension, or with none given, in all. */
  const lacks = (n, at) => Boolean(missing?.[n][at] ?? missing?.[n].every(Boolean));
  const cell = (tag, n, child, at) => {
    const why = !real[n] ? "padding" : lacks(n, at) ? "missing" : "";
    const classes = (why && `.${why}`) + (offsets[n] ? "" : ".anchor");
    const text = tag === "td" && !pictures ? child : "";
    const title = text + (why && ` (${why === "missing" ? "missing or stale" : why}: the mask is False)`);
    return el(tag + classes, { title: title.trim() }, text && fractions ? short(text) : child);
  };
  const row = (tag, label, children, at) =>
    el("tr", {}, !pictures && el("th", {}, dimension(label)), ...children.map((child, n) => cell(tag, n, child, at)));
  const body = pictures
    ? [
        row(
          "td",
          "",
          pictures.map((src) => el("img", { src, alt: name, decoding: "sync" })),
        ),
      ]
    : labels.map((label, at) =>
        row(
          "td",
          label,
          cells.map((values) => values[at]),
          at,
        ),
      );
  const padded = real.filter((is) => !is).length;
  const lacking = missing?.filter((flags) => flags.some(Boolean)).length;
  const counts = [padded && `${padded} padded`, lacking && `${lacking} missing or stale`];
  const notes = [type, unit && `by ${unit}`, more && `first ${labels.length} dimensions`, ...counts].filter(Boolean);
  const caption = el("figcaption", {}, el("b", {}, name), el("span.dim", {}, notes.join(" · ")));
  caption.title = [name, ...notes].join(" · ");
  const table = el("table", {}, row("th", "", offsets.map(signed)), ...body);
  const figure = el(pictures ? "figure.pictures" : "figure", {}, caption, table);
  figure.dataset.field = name;
  return figure;
}

export const isOpen = () => !$("window").hidden;

/** Return what to add to a step's request, and to its link. */
export const query = () => (isOpen() ? { window: $("offsets").value, pad: $("pad").value } : {});

/** Show a window, or none for null. */
export function set(offsets, pad) {
  $("window").hidden = offsets === null;
  if (offsets !== null) $("offsets").value = offsets;
  if (pad) $("pad").value = pad;
  emit("mode");
}

export const toggle = () => set(isOpen() ? null : $("offsets").value || state.store.window);

/** The tables are new at each step, and are put back where they were scrolled to. */
export function show({ entries, error, note } = {}) {
  const sample = $("sample");
  const top = sample.scrollTop;
  const lefts = new Map([...sample.children].map((figure) => [figure.dataset.field, figure.scrollLeft]));
  sample.replaceChildren(...(entries?.map(grid) ?? [el(error ? "p.error" : "p.dim", {}, error ?? note ?? "")]));
  for (const figure of sample.children) figure.scrollLeft = lefts.get(figure.dataset.field) ?? 0;
  sample.scrollTop = top;
}
