// The axis that all of an episode's plots share. A place on it is in seconds if the steps have times, and else a step.

import { clamp, grouped } from "./format.js";

const SHORTEST = 0.001; // Seconds: all steps may have one time.

export class Axis {
  #times;
  #reach;
  #fps;

  constructor({ times, reach, fps }) {
    [this.#times, this.#reach, this.#fps] = [times, reach, fps];
    this.timed = times !== null;
  }

  place(step) {
    return this.timed ? this.#times[clamp(step, 0, this.#times.length - 1)] : step;
  }

  /** Return the place that lies some seconds from a step. */
  later(step, seconds) {
    return this.place(step) + (this.timed ? seconds : seconds * this.#fps);
  }

  /** Return the last step at or before a place. */
  stepBy(place) {
    if (!this.timed) return Math.floor(place);
    let [low, high] = [0, this.#times.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.#times[middle] <= place) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  nearestStep(place) {
    const step = this.stepBy(place);
    const next = this.place(step + 1);
    return next > this.place(step) && next - place <= place - this.place(step) ? step + 1 : step;
  }

  /** Return the places that a range of steps is drawn between. At the episode's ends, streams may reach further. */
  span([first, last]) {
    let [from, until] = [this.place(first), this.place(last)];
    if (!this.timed) return [from, until];
    const [starts, ends] = [first === 0, last >= this.#times.length - 1];
    const most = starts && ends ? Infinity : (until - from) / 2;
    if (starts) from = Math.max(this.#reach[0], from - most);
    if (ends) until = Math.min(this.#reach[1], until + most);
    return [from, Math.max(until, from + SHORTEST)];
  }

  label(place) {
    return this.timed ? `${+place.toFixed(6)} s` : grouped(place);
  }
}
