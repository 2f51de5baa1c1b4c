// One camera's panel.

import { el } from "./dom.js";

export class Camera {
  constructor(field) {
    const { name, type, codec, limits, aspect } = (this.field = field);
    this.image = el("img", { alt: name, hidden: true });
    this.note = el("p.dim");
    const scale = limits ? el("span.scale", {}, limits[0], el("i"), limits[1]) : el("span.dim", {}, `${type} ${codec}`);
    const caption = el("figcaption", {}, el("b", { title: name }, name), scale);
    const frame = el("button.frame", { title: "Full screen" }, this.image, this.note);
    frame.style.aspectRatio = aspect;
    frame.onclick = () => (document.fullscreenElement ? document.exitFullscreen() : frame.requestFullscreen?.());
    this.element = el(aspect > 1.2 ? "figure.card.wide" : "figure.card", {}, caption, frame);
    this.element.dataset.field = name;
  }

  show({ picture, image, error, absent, age }) {
    if (image) {
      image.alt = this.image.alt;
      image.classList.toggle("coarse", image.naturalWidth <= 128);
      this.image.replaceWith(image);
      this.image = image;
    }
    this.image.hidden = !image;
    const lacking = absent && (age ? `Stale: the latest frame is ${age} old` : "No frame at this step");
    const reason = error ?? lacking ?? (picture ? "This frame cannot be decoded." : "No final value");
    this.note.textContent = image ? "" : reason;
  }
}
