// Quality: what the random checks say of the model, whether it still improves, and the labels that it doubts.

import { count, empty, failure, fill, h, loading, number, percent, svg } from "../dom.js";
import { checksLink, figure, per100, ratesTable } from "../figures.js";
import { Grid } from "../grid.js";
import { flush } from "../labels.js";
import { aimAt } from "../palette.js";
import { ask, nameOf, on, state } from "../server.js";

const ENOUGH_CHECKS = 30;
const FLAT = 0.01; // A gain of less than this share, over the later half of the labels, counts as none.

function advice({ checks, right, trend }) {
  if (checks < ENOUGH_CHECKS) return `${count(checks, "random check")} cannot say much. ${state.checks_left ? `Do about ${ENOUGH_CHECKS - checks} more before you trust these figures.` : "The folder has no more to give."}`;
  const last = trend.at(-1);
  const earlier = last && trend.findLast((point) => point.labels <= last.labels / 2 && point !== last);
  if (!earlier) return "Label more in the queue, and this page will say whether that still helps.";
  const span = `From ${number(earlier.labels)} to ${count(last.labels, "label")}`;
  if (last.value - earlier.value >= FLAT) return `${span}, the model went from ${percent(earlier.value)} to ${percent(last.value)} right. More labels will probably help.`;
  return `${span}, the checks show no gain. If ${percent(right.low)} to ${percent(right.high)} right is good enough, you can stop.`;
}

function trendChart(points) {
  const [width, height, left, right, top, bottom] = [520, 230, 44, 16, 12, 42];
  const most = Math.max(1, points.at(-1).labels);
  const floor = Math.min(0.8, Math.floor(5 * Math.min(...points.map((point) => point.low))) / 5);
  const x = (labels) => left + (labels / most) * (width - left - right);
  const y = (share) => top + ((1 - share) / (1 - floor)) * (height - top - bottom);
  const line = (key, list = points) => list.map((point) => `${x(point.labels)},${y(point[key])}`).join(" ");
  const told = (point) => `${percent(point.value)} right with ${count(point.labels, "label")}`;
  return svg("svg.trend", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": points.map(told).join("; ") },
    [0, 1, 2, 3, 4].map((step) => floor + (step * (1 - floor)) / 4).map((share) => [
      svg("line", { x1: left, x2: width - right, y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
    [...new Set([0, Math.round(most / 2), most])].map((labels) => svg("text", { x: x(labels), y: height - 24, "text-anchor": "middle" }, number(labels))),
    svg("text", { x: (left + width - right) / 2, y: height - 4, "text-anchor": "middle" }, "labels learned from"),
    svg("polygon", { points: `${line("high")} ${line("low", points.toReversed())}` }),
    svg("polyline", { points: line("value") }),
    points.map((point) => svg("circle", { cx: x(point.labels), cy: y(point.value), r: 4 }, svg("title", {}, told(point)))));
}

function measured(figures, doubts) {
  const check = checksLink("a.button.primary");
  if (!state.model.version) return empty("There is no model yet", state.model.need, h("a.button.primary", { href: "#groups" }, "Label some groups"));
  if (!figures.checks) {
    return [empty("Nothing has measured the model yet",
      `Only ${state.noun}s drawn at random, and labelled without a suggestion, can measure it fairly. The queue mixes them in.`, check), doubts];
  }
  const broad = figures.too_broad ? ` ${count(figures.too_broad, "check")} with a broader concept or a skip could not be counted.` : "";
  return [
    h("div.bar", {}, h("div.grow", {}, h("h1", {}, "How good is the model?"), h("p.lead", {}, advice(figures))), check),
    h("div.figures", {},
      figure("Best guess is right", figures.right, percent),
      figure(`Cost per 100 ${state.noun}s`, figures.cost, per100),
      figure("Random checks", { value: figures.checks }, number)),
    h("div.columns", {},
      h("section", {}, h("h2", {}, "By concept"), ratesTable(figures.concepts)),
      h("section", {}, h("h2", {}, "Best guess is right, as it learned"),
        figures.trend.length > 1 ? trendChart(figures.trend) : h("p.hint", {}, "The trend appears once the model has learned from more labels."),
        h("p.hint", {}, `Every point is measured on the same checks, which the model has not learned from. Ranges are 95% intervals, and hold for this folder.${broad}`),
        doubts)),
  ];
}

export function open(root, signal) {
  const grid = new Grid("Labels that the model doubts", signal,
    ({ guesses: [[concept, chance]] }) => h("bdi.chip", {}, `${nameOf(concept)}? ${percent(chance)}`));
  const [top, doubts] = [h("div", {}, loading()), h("section.doubts")];
  let drawn = "";

  async function load() {
    const now = `${state.model.version} ${state.model.need} ${state.checks_left}`;
    if (now === drawn) return;
    drawn = now;
    try {
      await flush();
      const figures = await ask("figures");
      const focused = document.activeElement === grid.element;
      fill(top, measured(figures, doubts));
      if (focused) grid.focus();
      if (!grid.cards.length) showDoubts(await ask("cards", { list: "doubts", count: 24 }));
    } catch (error) {
      drawn = "";
      fill(top, failure(error, load));
    }
  }

  /** The list stays as it is while the screen is open, so that a corrected label does not vanish. */
  function showDoubts(cards) {
    if (signal.aborted || grid.cards.length) return;
    grid.show(cards);
    fill(doubts, state.model.labels > 0 && [
      h("h2", {}, "Labels that the model doubts"),
      h("p.hint", {}, cards.length ? "Your label comes first, then the model's guess. Select one and choose a concept to correct it." : "None at present."),
      cards.length > 0 && grid.element]);
  }

  aimAt(grid, signal);
  fill(root, top);
  on("state", load, signal);
  load();
}
