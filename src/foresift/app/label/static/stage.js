// One item, large, above its neighbours in time. The queue shows one, and the full-size view is another.

import { $, fill, h, kbd } from "./dom.js";
import { choice, isSaved, label, withUnsaved } from "./labels.js";
import { aimAt } from "./palette.js";
import { ask, emit, namesOf, on, pictureOf, state } from "./server.js";

const clock = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;
export const titleOf = (card) => (card.time == null ? card.name : `${card.name} at ${clock(card.time)}`);

const audio = h("audio", { controls: true, autoplay: true, "aria-label": "The sound" });
let wanted;

/** Play a card's sound in the page's one player. It is fetched whole, so that the player can seek in it. */
export function play(card) {
  const start = (sound) => {
    if (wanted !== card) return;
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(sound);
  };
  wanted = card;
  audio.pause();
  fetch(`sounds/${card.id}`).then((response) => response.blob()).then(start, () => {});
  return audio;
}

export class Stage {
  /** `card` is the item in question, and `shown` the one of its sequence that is on view. */
  constructor(signal) {
    this.frame = h("div.frame", { onclick: (event) => event.target.matches("img") && this.zoom(event) });
    this.caption = h("div.about");
    this.strip = h("div.strip", { role: "group", "aria-label": "Neighbours in the sequence" });
    this.element = h("div.stage", { tabindex: 0, role: "group", "aria-label": `The ${state.noun}` }, this.frame, this.caption, this.strip);
    this.sequence = [];
    on("label", ({ id, labels }) => this.sequence.forEach((card) => card.id === id && (card.labels = labels)), signal);
    on("outbox", () => this.card && this.paint(), signal);
    on("framing", () => this.card && (this.drawStrip(), this.look(this.shown)), signal);
  }

  async show(card) {
    Object.assign(this, { card, sequence: [card] });
    this.drawStrip();
    this.look(card);
    const around = await ask(`neighbours/${card.id}`).catch(() => []);
    if (this.card !== card || !around.length) return;
    this.sequence = withUnsaved(around).map((each) => (each.id === card.id ? Object.assign(card, { taken: each.taken }) : each));
    this.drawStrip();
    this.paint();
  }

  drawStrip() {
    const button = (card) =>
      h(card === this.card ? "button.asked" : "button",
        { onclick: () => (this.look(card), this.focus()), title: titleOf(card), tabindex: -1 },
        h("img", { src: pictureOf(card, "small"), alt: titleOf(card) }));
    fill(this.strip, this.sequence.length > 1 && this.sequence.map(button));
  }

  look(card) {
    this.shown = card;
    const broken = (event) => event.target.replaceWith(h("p.broken", {}, card.error ?? "This cannot be shown."));
    this.frame.classList.remove("zoomed");
    fill(this.frame,
      h("img", { src: pictureOf(card, "large"), alt: titleOf(card), "data-id": card.id, draggable: "false", onerror: broken }),
      state.sound && play(card));
    this.paint();
  }

  paint() {
    const { shown } = this;
    this.strip.querySelectorAll("button").forEach((button, place) => button.setAttribute("aria-current", this.sequence[place] === shown));
    fill(this.caption,
      h("bdi.name", {}, titleOf(shown)),
      shown.taken && h("span", {}, shown.taken),
      shown.labels && h(isSaved(shown.id) ? "bdi.chip.mine" : "bdi.chip.unsaved", {}, namesOf(shown.labels) || "Skipped"),
      this.aside?.());
  }

  /** Show the picture at its full size and at least doubled, around the place that was clicked. */
  zoom(event) {
    const [{ frame }, picture] = [this, this.frame.querySelector("img")];
    if (state.sound) return audio.paused ? audio.play().catch(() => {}) : audio.pause();
    if (!picture) return;
    const [x, y] = event ? [event.offsetX / picture.width, event.offsetY / picture.height] : [0.5, 0.5];
    if (!frame.classList.toggle("zoomed")) return;
    picture.src = pictureOf(this.shown, "full");
    frame.scrollTo(x * (frame.scrollWidth - frame.clientWidth), y * (frame.scrollHeight - frame.clientHeight));
  }

  key(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const next = this.sequence[this.sequence.indexOf(this.shown) + step];
    if (next) this.look(next);
    else if (event.key === " ") this.zoom();
    return Boolean(step) || event.key === " ";
  }

  focus() {
    this.element.focus({ preventScroll: true });
  }
}

/** Cover the screen with the full-size view, until it is closed or the screen is left.
 * Undoing a label that was given here opens it again, unless the item `isBehind` it on the screen. */
export function openViewer(card, screenSignal, afterwards, isBehind) {
  emit("viewer");
  const closing = new AbortController();
  const signal = AbortSignal.any([closing.signal, screenSignal]);
  const [viewer, stage] = [$("#viewer"), new Stage(signal)];
  const close = () => (closing.abort(), afterwards?.());
  function answer(labelsOf) {
    const { shown } = stage;
    label([shown], labelsOf, "chosen", () => {
      if (!signal.aborted) stage.look(shown);
      else if (!viewer.hidden || !isBehind(shown)) openViewer(shown, screenSignal, afterwards, isBehind);
    });
  }
  const target = {
    give: (concept, several) => answer(choice(concept, several)),
    skip: () => answer(() => []),
    key: (event) => (["Escape", "Enter"].includes(event.key) ? (close(), true) : stage.key(event)),
    focus: () => stage.focus(),
  };
  fill(viewer,
    h("div.bar", {},
      h("p.grow.hint", {}, `A label goes to the ${state.noun} on view. The arrow keys step through its sequence.`),
      h("button", { onclick: () => emit("similar", stage.shown) }, "More like this"),
      h("button", { onclick: close }, "Close", kbd("Esc"))),
    stage.element);
  viewer.hidden = false;
  $("main").inert = true;
  signal.addEventListener("abort", () => {
    fill(viewer).hidden = true;
    $("main").inert = false;
  });
  on("viewer", () => closing.abort(), signal);
  aimAt(target, signal);
  stage.show(card);
  stage.focus();
}
