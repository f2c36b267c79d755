// Cards from one of the server's lists, fetched and their pictures loaded before they are needed.

import { withUnsaved } from "./labels.js";
import { ask, LONG_MS, on, pictureOf } from "./server.js";

const REMEMBERED = 5000;

export class Supply {
  constructor(list, size, signal) {
    Object.assign(this, { list, size, ahead: [], dealt: [], fetching: null, pictures: [] });
    on("label", ({ id, labels }) => labels && (this.ahead = this.ahead.filter((card) => card.id !== id)), signal);
  }

  /** The next `wanted` cards, or fewer at the end. They come at once if they were fetched ahead. */
  async take(wanted, spare = wanted) {
    if (this.ahead.length < wanted) await this.fetching?.catch(() => {});
    if (this.ahead.length < wanted) await this.fetch(wanted + spare).catch((error) => this.ahead.length || Promise.reject(error));
    const cards = this.ahead.splice(0, wanted);
    this.dealt = [...this.dealt, ...cards.map((card) => card.id)].slice(-REMEMBERED);
    if (cards.length && this.ahead.length < spare) this.fetch(spare).catch(() => {});
    return cards;
  }

  /** Put cards back, to come next. */
  giveBack(cards) {
    this.ahead.unshift(...cards);
  }

  fetch(upTo) {
    const without = [...this.dealt, ...this.ahead.map((card) => card.id)];
    this.fetching ??= ask("cards", { list: this.list, count: upTo - this.ahead.length, without }, this.list.startsWith("words:") ? LONG_MS : undefined)
      .then((cards) => {
        this.ahead.push(...withUnsaved(cards));
        this.pictures = this.ahead.map((card) => Object.assign(new Image(), { src: pictureOf(card, this.size) }));
      })
      .finally(() => (this.fetching = null));
    return this.fetching;
  }
}
