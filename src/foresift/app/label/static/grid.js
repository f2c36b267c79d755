// One page of pictures to select from. It holds no more than that page, however large the folder.

import { fill, h, notify } from "./dom.js";
import { choice, isSaved, label, withUnsaved } from "./labels.js";
import { namesOf, on, pictureOf, state } from "./server.js";
import { openViewer, play, titleOf } from "./stage.js";

const GAP = 8;
const SHAPE = 4 / 3;
const MOST = 96;
let grids = 0;

function layout(area, width) {
  const [across, down] = [area.clientWidth + GAP, area.clientHeight + GAP];
  const columns = Math.max(1, Math.round(across / width));
  return { columns, rows: Math.max(1, Math.min(Math.round(down / (across / columns / SHAPE)), Math.floor(MOST / columns))) };
}

/** Call `deal` once the window has another width, in which another number of tiles fits. */
export function onNewWidth(deal, signal) {
  let [width, timer] = [innerWidth, null];
  addEventListener("resize", () => {
    clearTimeout(timer);
    timer = setTimeout(() => !signal.aborted && Math.abs(innerWidth - width) > 0.2 * width && ((width = innerWidth), deal()), 200);
  }, { signal });
}

export class Grid {
  /** `note(card)` gives what to write on a card that the person has not labelled. */
  constructor(name, signal, note = () => null) {
    Object.assign(this, { signal, note, cards: [], tiles: [], chosen: new Set(), cursor: -1, prefix: `tile-${grids++}` });
    this.element = h("div.grid", { role: "listbox", "aria-label": name, "aria-multiselectable": "true", tabindex: 0 });
    this.onchange = () => {};
    on("label", ({ id, labels }) => this.cards.forEach((card) => card.id === id && (card.labels = labels)), signal);
    on("outbox", () => this.paint(), signal);
    on("framing", () => this.tiles.forEach((tile, place) => (tile.firstChild.src = pictureOf(this.cards[place], "small"))), signal);
  }

  /** How many tiles about `width` wide fill `area` without scrolling. */
  room(area, width) {
    const { columns, rows } = layout(area, width);
    return columns * rows;
  }

  /** Lay the tiles out to fill `area`. A few are shown larger. */
  fit(area, width) {
    const wider = [2, 1.6, 1.3].map((factor) => factor * width).find((each) => this.room(area, each) >= this.cards.length);
    const { columns, rows } = layout(area, wider ?? width);
    this.element.style.gridTemplate = `repeat(${Math.max(rows, Math.ceil(this.cards.length / columns))}, minmax(0, 1fr)) / repeat(${columns}, minmax(0, 1fr))`;
  }

  show(cards) {
    Object.assign(this, { cards: withUnsaved(cards), cursor: -1, tiles: cards.map((card, place) => this.tile(card, place)) });
    this.chosen.clear();
    fill(this.element, this.tiles);
    this.paint();
  }

  tile(card, place) {
    const view = (event) => (event.stopPropagation(), this.view(place));
    const broken = (event) => event.target.replaceWith(h("span.broken", {}, card.error ?? "Cannot be shown"));
    return h("div.tile",
      { role: "option", id: `${this.prefix}-${place}`, "data-id": card.id, title: titleOf(card),
        onclick: (event) => this.click(place, event.shiftKey), ondblclick: view },
      h("img", { src: pictureOf(card, "small"), alt: titleOf(card), draggable: "false", onerror: broken }),
      h("span.zoom", { "aria-hidden": "true", title: "Full size (Space)", onclick: view }, "⤢"),
      h("span.caption"));
  }

  paint() {
    this.cards.forEach((card, place) => {
      const tile = this.tiles[place];
      tile.setAttribute("aria-selected", this.chosen.has(place));
      tile.classList.toggle("cursor", place === this.cursor);
      tile.classList.toggle("skipped", card.labels?.length === 0);
      const mine = card.labels && h(isSaved(card.id) ? "bdi.chip.mine" : "bdi.chip.unsaved", {}, namesOf(card.labels) || "Skipped");
      fill(tile.lastChild, mine, this.note(card));
    });
    this.element.setAttribute("aria-activedescendant", this.tiles[this.cursor]?.id ?? "");
    this.onchange();
  }

  get selected() {
    return this.cards.filter((_, place) => this.chosen.has(place));
  }

  click(place, range) {
    if (range && this.cursor >= 0) {
      for (let each = Math.min(place, this.cursor); each <= Math.max(place, this.cursor); each++) this.chosen.add(each);
    } else if (!this.chosen.delete(place)) this.chosen.add(place);
    this.cursor = place;
    if (state.sound) play(this.cards[place]);
    this.paint();
  }

  view(place) {
    if (this.cards[place]) openViewer(this.cards[place], this.signal, () => this.focus(), (card) => this.cards.some(({ id }) => id === card.id));
  }

  key(event) {
    const columns = this.tiles.filter((tile) => tile.offsetTop === this.tiles[0].offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!this.cards.length) return false;
    if (step) {
      if (this.cursor < 0 || this.cards[this.cursor + step]) this.cursor = this.cursor < 0 ? 0 : this.cursor + step;
      if (!event.shiftKey) this.chosen.clear();
      this.chosen.add(this.cursor);
      if (state.sound) play(this.cards[this.cursor]);
      this.focus();
      this.tiles[this.cursor].scrollIntoView({ block: "nearest" });
    } else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.chosen = new Set(this.cards.keys());
    else if (event.key === "Escape") this.chosen.clear();
    else if (event.key === " ") this.view(Math.max(this.cursor, 0));
    else return false;
    this.paint();
    return true;
  }

  /** Label the selection, which stays only while labels are being added to it. */
  labelSelected(labelsOf, keep, restore) {
    const cards = this.selected;
    if (!cards.length) return notify(`Select a ${state.noun} first, by a click or the arrow keys`);
    if (!keep) this.chosen.clear();
    label(cards, labelsOf, "chosen", restore);
  }

  give(concept, several, restore) {
    this.labelSelected(choice(concept, several), several, restore);
  }

  skip(restore) {
    this.labelSelected(() => [], false, restore);
  }

  /** Take keys directly, on a screen that has no palette. */
  withOwnKeys() {
    this.element.addEventListener("keydown", (event) => this.key(event) && event.preventDefault());
    return this;
  }

  focus() {
    this.element.focus({ preventScroll: true });
  }
}
