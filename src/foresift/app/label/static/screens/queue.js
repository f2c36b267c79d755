// Queue: one item at a time, those that teach the most. Some are drawn at random and come with no suggestion.

import { empty, failure, fill, h, kbd, loading, notify, percent } from "../dom.js";
import { choice, label } from "../labels.js";
import { aimAt, keyOf } from "../palette.js";
import { nameOf, namesOf, on, state } from "../server.js";
import { Stage } from "../stage.js";
import { Supply } from "../supply.js";

const AHEAD = 4;
export const ROUND = 20; // The blanks are checked so many at a time, and then the cut is placed anew.

export function open(root, signal, only) {
  const supply = new Supply(["random", "blanks"].includes(only) ? only : "queue", "large", signal);
  const stage = new Stage(signal);
  const [question, answers, area] = [h("div.grow"), h("div.answers"), h("div.area")];
  let [card, turn, waiting, files] = [null, 0, false, state.files];

  const answered = new Set();
  stage.aside = () => stage.shown !== card && h("span.warning", {}, `This is a neighbour. Your label goes to the marked ${state.noun}.`);

  function describe() {
    if (!card) return [question, answers].forEach((part) => fill(part));
    const [title, reason] = card.random
      ? ["Random check", "No suggestion, so that your answer measures the model fairly."]
      : only === "blanks" ? ["Blank, or what?", `${Math.min(answered.size + 1, ROUND)} of ${ROUND}. Answer for this ${state.noun} alone, whatever its neighbours show.`]
      : ["What is this?", card.unlike ? "This one is unlike those that the model knows." : "The model has the most to learn from this one."];
    fill(question, h(card.random ? "h1.random" : "h1", {}, title), h("p.hint", {}, reason));
    const guess = ([concept, chance], place) =>
      h(place ? "button" : "button.primary", { onclick: (event) => (event.detail < 2 && give(concept, event.shiftKey), stage.focus()) },
        h("bdi", {}, nameOf(concept)), h("small", {}, percent(chance)), place ? keyOf(concept) && kbd(keyOf(concept)) : kbd("Enter"));
    fill(answers, card.labels?.length
      ? h("button.primary", { onclick: next }, h("bdi", {}, `Next, as ${namesOf(card.labels)}`), kbd("Enter"))
      : card.guesses.map(guess));
  }

  function show(next) {
    card = next;
    stage.show(card);
    if (!stage.element.isConnected) fill(area, stage.element);
    stage.focus();
    describe();
  }

  async function next() {
    const mine = ++turn;
    [card, waiting, files] = [null, false, state.files];
    const slow = setTimeout(() => mine === turn && (describe(), fill(area, loading())), 200);
    try {
      const [taken] = only === "blanks" && answered.size >= ROUND ? [] : await supply.take(1, AHEAD);
      if (mine !== turn || signal.aborted) return;
      if (taken) return show(taken);
      if (only === "blanks") return location.replace("#blanks");
      waiting = state.views.running || state.model.training;
      fill(area, waiting
        ? loading(`Looking at the first ${state.noun}s`)
        : empty(only ? "The random checks are done" : "The queue is empty", "There is nothing more to ask.", h("a.button.primary", { href: "#quality" }, "See how good the model is")));
    } catch (error) {
      waiting = true;
      fill(area, failure(error, next));
    } finally {
      clearTimeout(slow);
    }
    describe();
  }

  function answer(labelsOf, stay) {
    const asked = card;
    if (!asked) return;
    label([asked], labelsOf, asked.random ? "random" : "queue", () => {
      if (signal.aborted) return;
      turn++;
      answered.delete(asked);
      if (card && card !== asked && !card.labels) supply.giveBack([card]);
      show(asked);
    });
    answered.add(asked);
    if (stay) describe();
    else next();
  }

  const give = (concept, several) => answer(choice(concept, several), several);

  function confirm() {
    if (card.labels?.length) next();
    else if (card.guesses.length) give(card.guesses[0][0]);
    else notify("Choose a concept: click it, press its number or type its name");
  }

  aimAt({
    give,
    skip: () => answer(() => []),
    focus: () => stage.focus(),
    key(event) {
      const act = { Enter: confirm, PageDown: next }[event.key];
      if (act && card) act();
      return Boolean(card) && (Boolean(act) || stage.key(event));
    },
  }, signal);

  fill(root, h("div.bar", {}, question, answers), area);
  on("state", () => (waiting || (!card && files !== state.files)) && next(), signal);
  next();
}
