// Blanks: say what counts as blank, answer for the photos that place the cut, and see how many can go.

import { count, empty, failure, fill, h, loading, notify, percent } from "../dom.js";
import { ignoringFigures, waitingFor } from "../figures.js";
import { flush } from "../labels.js";
import { ask, LONG_MS, namesOf, on, refresh, state } from "../server.js";
import { remember } from "../undo.js";
import { ROUND } from "./queue.js";

const KEEP = 0.95;

export function open(root, signal) {
  let [settings, waiting, busy] = [];

  async function save(rules, undoing) {
    const before = settings.rules;
    try {
      await ask("settings", { ...settings, rules });
      await refresh();
      if (!undoing) remember(() => save(before, true));
    } catch (error) {
      notify(`Not saved. ${error.message}`, "bad");
    }
    load();
  }

  const keeping = (recall) => ({ ...settings.rules, "": { ...settings.rules[""], recall } });

  function chooseBlank() {
    const leaves = state.concepts.filter((concept) => concept.leaf);
    const select = h("select", { "aria-label": "The concept for blanks" },
      h("option", { value: "" }, "Choose…"), leaves.map(({ path, name, blank }) => h("option", { value: path, selected: blank }, name)));
    const start = () => (select.value ? save({ ...keeping(settings.rules[""]?.recall ?? KEEP), [select.value]: { ignore: true } }) : select.focus());
    return empty("Which concept is a blank?",
      `Label a sample, so that the model learns what is safe to drop. You then see how many blanks can go, and how many wanted ${state.noun}s may go with them. Nothing is deleted.`,
      select, h("button.primary", { onclick: start }, "Start"),
      !leaves.some((leaf) => leaf.blank) && h("p.hint", {}, "None fits? Add “empty” on ", h("a", { href: "#concepts" }, "Concepts"), "."));
  }

  function standing({ figures, refusal, highest, checks }, ignored) {
    const keep = settings.rules[""]?.recall;
    const ready = Boolean(figures.dropped) && !refusal;
    const field = h("input", { type: "number", min: 1, max: 99.9, step: "any", placeholder: "No promise", value: keep && +(100 * keep).toFixed(6),
      onchange: () => field.reportValidity() && save(keeping(field.value === "" ? null : field.valueAsNumber / 100)) });
    const verdict = !figures.dropped ? "No blank can go until some answers have measured the model."
      : refusal ? (highest === undefined ? refusal : `Your answers do not prove ${percent(keep)} yet.${highest ? ` They prove ${percent(highest)}.` : ""} A promise counts visits with something in them, so a small folder can prove only so much.`)
      : keep ? `The promise holds: with 90% confidence, at least ${percent(keep)} of what you want is kept.` : "Nothing is promised.";
    return [
      h("h1", {}, "Check the blanks"),
      h("p.lead", {}, `Ignoring ${namesOf(ignored)}. `, h("a", { href: "#decide" }, "Change that on Decide")),
      h("label.field", {}, "Keep at least this much of everything I do not ignore, in %", field),
      h(ready && keep ? "p.good" : "p.warning", { role: "status" }, verdict),
      h("div.figures", {}, ignoringFigures(figures)),
      refusal && figures.dropped && h("p.hint", {}, "These figures are without a promise."),
      h("div.row", {},
        ready && h("a.button.primary", { href: "#finish" }, "Go on to Finish"),
        checks > 0 && h(ready ? "a.button" : "a.button.primary", { href: "#queue/blanks" }, `Check ${count(Math.min(checks, ROUND), state.noun)}`),
        refusal && highest && h(checks ? "button" : "button.primary", { onclick: () => save(keeping(highest)) }, `Promise ${percent(highest)} instead`)),
    ];
  }

  async function load() {
    [busy, waiting] = [true, false];
    root.setAttribute("aria-busy", "true");
    try {
      await flush();
      settings = await ask("settings");
      const ignored = Object.keys(settings.rules).filter((path) => settings.rules[path].ignore);
      const effect = ignored.length > 0 && (await ask("effect", settings, LONG_MS));
      waiting = effect.waiting;
      fill(root, !effect ? chooseBlank() : waiting ? waitingFor(effect) : standing(effect, ignored));
    } catch (error) {
      fill(root, failure(error, load));
    }
    root.removeAttribute("aria-busy");
    busy = false;
  }

  fill(root, loading());
  on("state", () => waiting && !busy && load(), signal);
  load();
}
