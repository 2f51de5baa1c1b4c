// Drawing a field's series on a canvas, with its axes.

import { COLOURS, colourOf } from "./format.js";

export const [LEFT, RIGHT, TOP, BOTTOM] = [46, 10, 6, 18];

export const placeOf = (series, point) => series.at?.[point] ?? series.start + point * series.stride;

/** Draw a series between the two places of `span`. `only` is the one dimension to show, or null for all. */
export function drawSeries(canvas, series, { axis, span, only = null }) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  if (!series || !width) return;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const area = {
    x: (place) => LEFT + ((place - span[0]) / (span[1] - span[0])) * (width - LEFT - RIGHT),
    at: (point) => area.x(placeOf(series, point)),
    right: width - RIGHT,
    bottom: height - BOTTOM,
    ink: style.color,
    grid: style.borderColor,
  };
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `10px ${style.fontFamily}`, fillStyle: area.ink, textAlign: "center" });
  for (const place of ticks(...span, Math.ceil(width / 70), axis.timed ? 0 : 1)) {
    const text = axis.label(place);
    pen.fillText(text, Math.min(area.x(place), width - pen.measureText(text).width / 2), height - 4);
  }
  pen.textBaseline = "middle";
  if (series.changes) drawText(pen, area, series);
  else drawCurves(pen, area, series, only);
}

/** Return about `count` round numbers from `low` to `high`, at least `least` apart. */
function ticks(low, high, count, least = 0) {
  const rough = Math.max(high / count - low / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((digit) => digit * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: count + 1 }, (_, n) => (first + n) * gap).filter((tick) => tick <= high);
}

function brief(value) {
  const size = Math.abs(value);
  if (size < 1e5 && !(size && size < 1e-3)) return `${+value.toPrecision(5)}`;
  return (+value.toPrecision(2)).toExponential().replace("e+", "e");
}

/** Label an axis. Ticks that differ only in late digits, as a clock's do, give their distance from the first. */
function labelled(ticks) {
  const exact = ticks.every((tick) => Math.abs(brief(tick) - tick) <= (ticks[1] - ticks[0]) / 10);
  return ticks.map((tick, n) => [tick, exact || !n ? brief(tick) : `+${brief(+(tick - ticks[0]).toPrecision(3))}`]);
}

function drawText(pen, { at, right, bottom, ink }, { changes }) {
  pen.textAlign = "left";
  changes.forEach(([point, text], n) => {
    const [from, to] = [at(point), n + 1 < changes.length ? at(changes[n + 1][0]) : right];
    if (!text) return;
    pen.save();
    pen.beginPath();
    pen.rect(from, TOP, Math.max(1, to - from - 1), bottom - TOP);
    pen.fillStyle = `${colourOf(text)}38`;
    pen.fill();
    pen.clip();
    pen.fillStyle = ink;
    pen.fillText(text, from + 6, (TOP + bottom) / 2);
    pen.restore();
  });
}

function drawCurves(pen, { at, right, bottom, ink, grid }, { low: lows, high: highs, bad }, only) {
  const shown = lows.map((_, n) => n).filter((n) => only === null || n === only);
  const values = shown.flatMap((n) => [...lows[n], ...(highs?.[n] ?? [])]).filter((value) => value !== null);
  if (!values.length && !bad.length) return pen.fillText("No values", (LEFT + right) / 2, (TOP + bottom) / 2);
  let low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  let high = values.reduce((a, b) => Math.max(a, b), low);
  // Halves, since the difference of two large doubles can overflow.
  const margin = (high / 2 - low / 2) * 0.1 || Math.abs(low) * 0.1 || 1;
  [low, high] = [Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE)];
  const y = (value) => bottom - ((value / 2 - low / 2) / (high / 2 - low / 2)) * (bottom - TOP);
  pen.textAlign = "right";
  for (const [tick, text] of labelled(ticks(low, high, bottom > 70 ? 5 : 3))) {
    pen.fillStyle = grid;
    pen.fillRect(LEFT, Math.round(y(tick)), right - LEFT, 1);
    pen.fillStyle = ink;
    pen.fillText(text, LEFT - 6, y(tick));
  }
  pen.fillStyle = "#e5484d66";
  for (const point of bad) pen.fillRect(at(point) - 1.5, TOP, 3, bottom - TOP);
  Object.assign(pen, { lineWidth: highs ? 1.2 : 1.6, lineJoin: "round", lineCap: "round" });
  for (const n of shown) {
    pen.strokeStyle = COLOURS[n];
    pen.beginPath();
    lows[n].forEach((value, point) => {
      if (value === null) return;
      // The tiny offset makes a value between two gaps a dot.
      if ((lows[n][point - 1] ?? null) === null) pen.moveTo(at(point) - 0.01, y(value));
      pen.lineTo(at(point), y(value));
      if (highs) pen.lineTo(at(point), y(highs[n][point]));
    });
    pen.stroke();
  }
}
