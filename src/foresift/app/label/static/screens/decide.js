// Decide: costs, what to ignore, targets and a budget, beside what Finish will give. Settings that work are saved at once.

import { count, failure, fill, h, loading, notify, number, percent } from "../dom.js";
import { figure, ignoringFigures, per100, ratesTable, STATUSES, waitingFor } from "../figures.js";
import { Grid } from "../grid.js";
import { ask, LONG_MS, markUnsaved, nameOf, namesOf, on, refresh, state } from "../server.js";
import { remember } from "../undo.js";

const PAUSE_MS = 250;
const EXAMPLES = 12;

const outcome = (card) => (card.status !== "ignored" && namesOf(card.given)) || STATUSES[card.status];

function form(settings, changed) {
  const { rules } = settings;
  const inherited = (path, key) => {
    const parent = path.split("/").slice(0, -1).join("/");
    return rules[parent]?.[key] ?? (parent ? inherited(parent, key) : 1);
  };
  const costFields = [];

  function input(path, key, title, attributes, scale = 1) {
    const value = rules[path]?.[key];
    const oninput = ({ target }) => {
      rules[path] = { ...rules[path], [key]: target.value === "" ? null : target.valueAsNumber / scale };
      showInherited();
      changed();
    };
    const made = h("input", { type: "number", step: "any", value: value == null ? null : +(value * scale).toFixed(6), "aria-label": `${title}: ${path ? nameOf(path) : "everything"}`, oninput, ...attributes });
    if (scale === 1) costFields.push([made, path, key]);
    return made;
  }

  const field = (...all) => h("td", {}, input(...all));

  function showInherited() {
    for (const [input, path, key] of costFields) input.placeholder = path ? inherited(path, key) : 1;
    for (const row of table.tBodies[0].rows) {
      row.querySelectorAll("[type=number]").forEach((input) => (input.disabled = row.querySelector(":checked") !== null));
    }
  }

  function row({ path }) {
    const names = path.split("/");
    const onchange = ({ target }) => ((rules[path] = { ...rules[path], ignore: target.checked }), showInherited(), changed());
    const target = (key, title) => (path ? field(path, key, title, { min: 1, max: 99.9, placeholder: "–" }, 100) : h("td"));
    return h("tr", {},
      h("th", { scope: "row", style: { paddingLeft: `${12 * (names.length - 1)}px` } }, path ? h("bdi", {}, names.at(-1)) : h("i", {}, "Everything")),
      h("td", {}, path && h("input", { type: "checkbox", checked: Boolean(rules[path]?.ignore), "aria-label": `Ignore ${nameOf(path)}`, onchange })),
      field(path, "miss", "Cost of a miss", { min: 0 }), field(path, "false_alarm", "Cost of a false alarm", { min: 0 }),
      target("recall", "Least recall in percent"), target("precision", "Least precision in percent"));
  }

  const headings = ["Concept", "Ignore", "A miss costs", "A false alarm", "Find at least, %", "Right at least, %"];
  const table = h("table.rules", {},
    h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", {}, [{ path: "" }, ...state.concepts].map(row)));
  showInherited();
  const oninput = ({ target }) => ((settings.budget = target.value === "" ? null : target.valueAsNumber), changed());
  return h("form", { onsubmit: (event) => event.preventDefault() },
    h("label.field", {}, "Keep at least this much of everything I do not ignore, in %",
      input("", "recall", "Keep, in percent", { min: 1, max: 99.9, placeholder: "No promise" }, 100),
      h("small", {}, "A promise, with 90% confidence. Tick Ignore on what may go, such as blanks.")),
    state.price && h("label.field", {}, `Budget, in milliseconds a ${state.noun}`,
      h("input", { type: "number", min: 1, step: "any", value: settings.budget, placeholder: "None", oninput }),
      h("small", {}, `All networks together take ${number(Math.round(state.price))} ms on one core. Within a budget, easy ${state.noun}s skip the slow networks.`)),
    h("div.scroll", {}, table));
}

function effectOf(now, before, grid) {
  const was = new Map(before.examples.map((card) => [card.id, outcome(card)]));
  const moved = now.examples.filter((card) => was.has(card.id) && was.get(card.id) !== outcome(card));
  for (const card of moved) card.was = was.get(card.id);
  grid.show((moved.length ? moved : now.examples).slice(0, EXAMPLES));
  const [figures, old] = [now.figures, before.figures];
  const all = Object.values(figures.statuses).reduce((sum, each) => sum + each, 0);
  const shares = Object.keys(STATUSES).map((status) => [status, figures.statuses[status] / all]).filter(([, share]) => share >= 0.005);
  return [
    h("h2", {}, "What Finish will give"),
    now.refusal && h("p.warning", {}, `${now.refusal} Until then Finish waits, and these figures are without the targets.`),
    now.notes.map((note) => h("p.warning", {}, note)),
    h("div.figures", {}, figure(`Cost per 100 ${state.noun}s`, figures.cost, per100, old.cost), ignoringFigures(figures, old)),
    now.price && h("p", {}, "Within this budget it takes ", h("b", {}, `${number(Math.round(now.price))} ms`), ` a ${state.noun}.`),
    h("p.hint", {}, figures.labels
      ? `Your own labels count as right. The rest is measured on ${count(figures.labels, "label")}, each by classifiers that had not seen it.`
      : "No label has measured this yet, and without labels nothing is ignored.",
    " ", figures.dropped || now.refusal ? h("a", { href: "#blanks" }, "Check the blanks") : h("a", { href: "#queue" }, "Label more")),
    h("div.shares", { "aria-hidden": "true" }, shares.map(([status, share]) => h(`i.${status}`, { style: { flexGrow: share } }))),
    h("p.legend", {}, shares.map(([status, share]) => h("span", {}, h(`i.${status}`), `${STATUSES[status]} ${percent(share)}`))),
    now.examples.length > 0 && [h("h2", {}, moved.length ? `${number(moved.length)} of ${count(now.examples.length, "example")} changed` : "Examples"), grid.element],
    figures.concepts.length > 0 && [h("h2", {}, "By concept"), ratesTable(figures.concepts, "Labels")],
  ];
}

export async function open(root, signal) {
  const note = (card) => h(`bdi.chip.${card.status}`, {}, card.was ? `${card.was} → ${outcome(card)}` : outcome(card));
  const grid = new Grid("Examples", signal, note).withOwnKeys();
  const [controls, effect, problem] = [h("div"), h("section.effect", {}, loading()), h("p.bad", { role: "alert" })];
  const back = h("button", { disabled: true, onclick: () => (edit(original), changed()) }, "Back to how it was");
  // `settings` are in the form, `saved` on the server, and `original` were there when the screen was opened.
  let [original, saved, settings, revision, before, timer, busy, again, waiting, undoing] = [];
  const text = (each) => JSON.stringify([each.budget, Object.entries(each.rules).flatMap(([path, rule]) =>
    Object.entries(rule).filter(([, value]) => value !== null && value !== false).map((pair) => [path, ...pair].join())).sort()]);

  function edit(chosen) {
    settings = structuredClone(chosen);
    fill(controls, form(settings, changed));
  }

  function changed() {
    back.disabled = text(settings) === text(original);
    effect.setAttribute("aria-busy", "true");
    markUnsaved(root, "Saving…");
    clearTimeout(timer);
    timer = setTimeout(() => ((timer = null), update()), PAUSE_MS);
  }

  async function save() {
    const wrong = controls.querySelector("input:invalid");
    if (wrong) throw new Error(`${wrong.ariaLabel ?? "Budget"}. ${wrong.validationMessage}`);
    const [was, sent] = [saved, structuredClone(settings)];
    if (text(sent) === text(was)) return;
    ({ revision } = await ask("settings", { ...sent, revision }));
    saved = sent;
    await refresh();
    if (text(sent) !== undoing && !signal.aborted) remember(() => ((undoing = text(was)), edit(was), changed(), notify("The setting is taken back")));
    undoing = null;
  }

  async function update() {
    if (busy) return (again = true);
    [busy, again] = [true, false];
    try {
      await save().catch((error) => (markUnsaved(root, "Not saved"), Promise.reject(new Error(`Not saved. ${error.message}`))));
      if (!timer && !again) markUnsaved(root);
      const now = await ask("effect", { ...saved, revision }, LONG_MS);
      waiting = now.waiting;
      if (!waiting && before?.model !== now.model) before = text(saved) === text(original) ? now : await ask("effect?train=false", { ...original, revision }, LONG_MS).catch(() => now);
      fill(effect, waiting ? waitingFor(now) : effectOf(now, before.waiting ? now : before, grid));
      fill(problem);
    } catch (error) {
      waiting = null;
      fill(problem, error.message);
      if (effect.querySelector(".spinner")) fill(effect);
    }
    busy = false;
    if (again) update();
    else if (!timer) effect.removeAttribute("aria-busy");
  }

  fill(root, loading());
  try {
    ({ revision } = saved = original = await ask("settings"));
    await refresh();
  } catch (error) {
    return fill(root, failure(error, () => open(root, signal)));
  }
  edit(original);
  fill(root,
    h("section", {},
      h("div.bar", {}, h("h1.grow", {}, "What do mistakes cost?"), back),
      h("p.hint", {}, "A higher cost of a miss makes the model give that label more readily. A cost left blank is the parent concept's. Changes are saved as you make them."),
      problem, controls),
    h("div.outcome", {}, effect));
  on("state", () => {
    if (busy || timer) return;
    if (state.revision !== revision) dispatchEvent(new Event("hashchange")); // The project was edited elsewhere.
    else if (waiting) update();
  }, signal);
  update();
}
