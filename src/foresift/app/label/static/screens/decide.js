// Decide: costs, what to ignore, targets and a budget, beside their effect. Settings that work are saved at once.

import { count, empty, failure, fill, h, loading, number, percent } from "../dom.js";
import { figure, per100, ratesTable, STATUSES } from "../figures.js";
import { Grid } from "../grid.js";
import { ask, nameOf, namesOf, on, refresh, state } from "../server.js";

const PAUSE_MS = 250;
const EXAMPLES = 12;
const TUNING_MS = 120000;

const outcome = (card) => namesOf(card.given) || STATUSES[card.status];

function form(settings, changed) {
  const { rules } = settings;
  const inherited = (path, key) => {
    const parent = path.split("/").slice(0, -1).join("/");
    return rules[parent]?.[key] ?? (parent ? inherited(parent, key) : 1);
  };
  const costFields = [];

  function field(path, key, title, attributes, scale = 1) {
    const value = rules[path]?.[key];
    const oninput = ({ target }) => {
      rules[path] = { ...rules[path], [key]: target.value === "" ? null : target.valueAsNumber / scale };
      showInherited();
      changed();
    };
    const input = h("input", { type: "number", step: "any", value: value == null ? null : +(value * scale).toFixed(6), "aria-label": `${title}: ${path ? nameOf(path) : "everything"}`, oninput, ...attributes });
    if (scale === 1) costFields.push([input, path, key]);
    return h("td", {}, input);
  }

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
    state.price && h("label.field", {}, `Budget, in milliseconds a ${state.noun}`,
      h("input", { type: "number", min: 1, step: "any", value: settings.budget, placeholder: "None", oninput }),
      h("small", {}, `All views take ${number(Math.round(state.price))} ms on one core. Within a budget, easy ${state.noun}s skip the dear views.`)),
    h("div.scroll", {}, table));
}

function effectOf(now, before, grid) {
  const was = new Map(before.examples.map((card) => [card.id, outcome(card)]));
  const moved = now.examples.filter((card) => was.has(card.id) && was.get(card.id) !== outcome(card));
  for (const card of moved) card.was = was.get(card.id);
  grid.show((moved.length ? moved : now.examples).slice(0, EXAMPLES));
  const shares = Object.keys(STATUSES)
    .map((status) => [status, now.examples.filter((card) => card.status === status).length / now.examples.length])
    .filter(([, share]) => share >= 0.005);
  const [figures, old] = [now.figures, before.figures];
  return [
    now.notes.map((note) => h("p.warning", {}, note)),
    h("div.figures", {},
      figure(`Cost per 100 ${state.noun}s`, figures.cost, per100, old.cost),
      figures.dropped && figure("Ignored ones dropped", figures.dropped, percent, old.dropped),
      figures.lost && figure("Wanted ones lost", figures.lost, percent, old.lost)),
    now.price && h("p", {}, "Within this budget it takes ", h("b", {}, `${number(Math.round(now.price))} ms`), ` a ${state.noun}.`),
    h("p.hint", {}, figures.checks ? `Measured on ${count(figures.checks, "random check")}. ` : "No random check has measured this yet. ", h("a", { href: "#queue/random" }, "Do random checks")),
    h("div.shares", { "aria-hidden": "true" }, shares.map(([status, share]) => h(`i.${status}`, { style: { flexGrow: share } }))),
    h("p.legend", {}, shares.map(([status, share]) => h("span", {}, h(`i.${status}`), `${STATUSES[status]} ${percent(share)}`))),
    h("h2", {}, moved.length ? `${number(moved.length)} of ${count(now.examples.length, "example")} changed` : "Examples"),
    grid.element,
    figures.checks > 0 && [h("h2", {}, "By concept"), ratesTable(figures.concepts)],
  ];
}

export async function open(root, signal) {
  const grid = new Grid("Examples", signal, (card) => h(`bdi.chip.${card.status}`, {}, card.was ? `${card.was} → ${outcome(card)}` : outcome(card))).withOwnKeys();
  const [controls, effect, problem] = [h("div"), h("section.effect", {}, loading()), h("p.bad", { role: "alert" })];
  const back = h("button", { disabled: true, onclick: () => (edit(), changed()) }, "Back to how it was");
  let [original, settings, before, timer, busy, again, waiting] = [];

  function edit() {
    settings = structuredClone(original);
    fill(controls, form(settings, changed));
  }

  function changed() {
    back.disabled = JSON.stringify(settings) === JSON.stringify(original);
    effect.setAttribute("aria-busy", "true");
    clearTimeout(timer);
    timer = setTimeout(() => update(true), PAUSE_MS);
  }

  async function update(save) {
    if (busy) return (again = true);
    [busy, again] = [true, false];
    let unsaved = save;
    try {
      const wrong = controls.querySelector("input:invalid");
      if (wrong) throw new Error(`${wrong.ariaLabel ?? "Budget"}. ${wrong.validationMessage}`);
      if (unsaved) settings.revision = original.revision = (await ask("settings", settings)).revision;
      unsaved = false;
      const now = await ask("effect", settings, TUNING_MS);
      waiting = now.waiting;
      if (!waiting && before?.model !== now.model) before = await ask("effect", original, TUNING_MS).catch(() => now);
      fill(effect, waiting ? (state.model.version ? loading(waiting) : empty("There is no model yet", waiting)) : effectOf(now, before.waiting ? now : before, grid));
      fill(problem);
      if (save) refresh();
    } catch (error) {
      waiting = null;
      fill(problem, unsaved ? `Not saved. ${error.message}` : error.message);
      if (effect.querySelector(".spinner")) fill(effect);
    }
    busy = false;
    if (again) update(true);
    else effect.removeAttribute("aria-busy");
  }

  fill(root, loading());
  try {
    original = await ask("settings");
  } catch (error) {
    return fill(root, failure(error, () => open(root, signal)));
  }
  edit();
  fill(root,
    h("section", {},
      h("div.bar", {}, h("h1.grow", {}, "What do mistakes cost?"), back),
      h("p.hint", {}, "A dearer miss makes the model give that label more readily. An empty cost follows the concept above. Changes are saved as you make them."),
      controls),
    h("div.outcome", {}, problem, effect));
  on("state", () => waiting && !busy && update(false), signal);
  update(false);
}
