// Draw measured figures, each with its 95% interval.

import { empty, h, loading, number, percent, timeLeft } from "./dom.js";
import { nameOf, namesOf, state } from "./server.js";

export const STATUSES = {
  labelled: "Labelled",
  ignored: "Ignored",
  unsure: "Unsure",
  none: "None of these",
  unfamiliar: "Unfamiliar",
  error: "Unreadable",
};

/** What the model said of a card. A probability always stands beside the concept that it is of. */
export function outcomeOf({ status, given, guess, confidence }) {
  if (given.length) return `${namesOf(given)} ${percent(confidence)}`;
  return status === "unsure" && guess ? `Unsure: ${nameOf(guess)} ${percent(confidence)}` : STATUSES[status];
}

/** A link to the random checks, while there are any. */
export const checksLink = (selector) =>
  state.checks_left ? h(selector, { href: "#queue/random" }, "Do random checks") : h("span.hint", {}, "Every random check has been done.");

export const per100 = (cost) => (100 * cost).toFixed(cost < 0.1 ? 1 : 0);

/** A large figure. `before` is shown beside it where it differs. */
export function figure(title, estimate, format, before) {
  const changed = before && estimate && format(before.value) !== format(estimate.value);
  return h("div.figure", {},
    h("h3", {}, title),
    h("b", {}, estimate ? format(estimate.value) : "–"),
    changed && h("small", {}, ` was ${format(before.value)}`),
    h("p", {}, estimate ? estimate.low != null && format(estimate.low) !== format(estimate.high) && `likely ${format(estimate.low)} to ${format(estimate.high)}` : "not measured"));
}

const whole = (value) => number(Math.round(value));

/** What ignoring will do. */
export const ignoringFigures = (figures, old = {}) => figures.dropped && [
  figure("Can be dropped", figures.ignored, whole, old.ignored),
  figure("Of all the blanks", figures.dropped, percent, old.dropped),
  // Few labels seldom hold a lost one, so a best guess of 0 would promise too much.
  figure("Wanted ones lost, at worst", { value: figures.lost_items.high }, whole, old.lost_items && { value: old.lost_items.high })];

/** The wait for the full model, which may have many files to look at first. */
export function waitingFor({ waiting, pace }) {
  if (!pace) return empty("There is no model yet", waiting);
  const looked = pace.done < pace.total && [`: looked at ${number(pace.done)} of ${number(pace.total)}`, timeLeft(pace.seconds_left)];
  return loading(waiting + (looked ? looked.filter(Boolean).join(", ") : ""));
}

function rate(estimate) {
  if (!estimate) return h("td.rate", {}, h("small", {}, "–"));
  const { value, low, high } = estimate;
  return h("td.rate", {},
    h("b", {}, percent(value)), h("small", {}, ` ${Math.round(100 * low)}–${percent(high)}`),
    h("span.interval", { "aria-hidden": "true" },
      h("i", { style: { left: percent(low), width: percent(high - low) } }), h("i", { style: { left: percent(value) } })));
}

export function ratesTable(concepts, counted = "Checks") {
  const heading = (name, meaning) => h("th", { scope: "col" }, name, h("small", {}, meaning));
  return h("table.rates", {},
    h("thead", {}, h("tr", {},
      heading("Concept"), heading(counted), heading("Precision", "right, of those given"), heading("Recall", "found, of those there"))),
    h("tbody", {}, concepts.map(({ path, items, precision, recall }) =>
      h("tr", {}, h("th", { scope: "row" }, h("bdi", {}, nameOf(path))), h("td", {}, number(items)), rate(precision), rate(recall)))));
}
