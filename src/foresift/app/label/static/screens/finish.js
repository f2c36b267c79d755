// Finish: train the full model, classify the whole folder, then browse, correct and download the results.

import { count, empty, failure, fill, h, loading, notify, number, timeLeft, write } from "../dom.js";
import { outcomeOf, STATUSES } from "../figures.js";
import { Grid, onNewWidth } from "../grid.js";
import { flush, unsavedCount } from "../labels.js";
import { aimAt } from "../palette.js";
import { ask, nameOf, on, refresh, state } from "../server.js";
import { forgetSteps } from "../undo.js";

const TILE_WIDTH = 200;
const CHANGES = {
  project: "The concepts or settings have changed since. Names follow, but what is ignored and where the cuts lie are as they were.",
  files: "Files have been added or removed since.",
};

const outOfDate = () => state.finish.changed.map((what) => CHANGES[what]).filter(Boolean);
const refusal = () => state.finish.error && [state.finish.error, " ", h("a", { href: "#decide" }, "Open Decide")];

async function run(action) {
  try {
    await flush();
    await ask(action, {});
    await refresh();
  } catch (error) {
    notify(error.message, "bad");
  }
}

/** Fetch the file first, so that a failure is a message here and not a broken download. */
async function download(name) {
  notify(`Preparing ${name}…`);
  try {
    await flush();
    const response = await fetch(`downloads/${name}`);
    if (!response.ok) throw new Error((await response.json()).detail);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    notify(`Downloaded ${name}`);
  } catch (error) {
    notify(`${name}: ${error.message}`, "bad");
  }
}

function downloads() {
  const list = h("div.menu", { id: "downloads", popover: true },
    h("p.warning"),
    Object.entries(state.downloads).map(([name, purpose]) =>
      h("button", { onclick: () => (list.hidePopover(), download(name)) }, h("b", {}, name), h("small", {}, purpose))));
  return [h("button.primary", { popovertarget: "downloads" }, "Download"), list];
}

function offer(root) {
  const ready = state.model.version > 0;
  fill(root, empty(ready ? "Classify the whole folder" : "There is no model yet",
    ready
      ? `This trains the full model on your ${count(state.labelled, "label")}, and runs it on ${count(state.files, "file")}. Your own labels always win. You can go on labelling while it works.`
      : state.model.need,
    ready ? h("button.primary", { onclick: () => run("finish") }, "Train and classify") : h("a.button.primary", { href: "#groups" }, "Label some groups"),
    h("p.bad", { role: "alert" }, refusal())));
}

function progress(root, signal) {
  const [title, bar, text] = [h("h2"), h("progress", { "aria-label": "Progress" }), h("p", { role: "status" })];
  function update() {
    const { step, done, total, seconds_left } = state.finish;
    write(title, step === "training" ? "Training the full model" : "Classifying the folder");
    write(text, step === "training" ? "This takes from seconds to a few minutes." : [`${number(done)} of ${count(total, "file")}`, timeLeft(seconds_left)].filter(Boolean).join(", "));
    if (step !== "training") Object.assign(bar, { max: total || 1, value: done });
  }
  fill(root, h("div.empty", {}, title, bar, text, h("button", { onclick: () => run("finish/stop") }, "Stop")));
  update();
  on("state", update, signal);
}

function results(root, signal) {
  const note = (card) => !card.labels?.length &&
    h(`bdi.chip.${card.status}`, {}, outcomeOf(card));
  const grid = new Grid("Results", signal, note);
  const filter = { status: "", concept: "", order: "doubtful" };
  const [statuses, area, range] = [h("div.tabs", { role: "group", "aria-label": "Status" }), h("div.area"), h("span.hint")];
  const select = (key, name) => h("select", { "aria-label": name, onchange: ({ target }) => ((filter[key] = target.value), load()) });
  const [concepts, order] = [select("concept", "Label"), select("order", "Order")];
  const again = h("button", { onclick: () => run("finish"), title: "Train on the labels and settings as they are now" });
  const problem = h("p.bad", { role: "alert" }, refusal());
  const [stale, hint] = [h("p.warning.stale", { role: "status" }), h("p.hint")];
  let [turn, shown, place] = [0, null, {}];
  const page = (step) => !(step > 0 ? forth : back).disabled && load(step > 0 ? { after: grid.cards.at(-1).id } : { before: grid.cards[0].id });
  const [back, forth] = [[-1, "Previous page", "←"], [1, "Next page", "→"]].map(([step, name, sign]) =>
    h("button.icon", { onclick: () => page(step), "aria-label": name, title: name, disabled: true }, sign));

  async function load(from = {}) {
    const mine = ++turn;
    place = from;
    try {
      await flush();
      const found = await ask("results", { ...filter, ...from, count: grid.room(area, TILE_WIDTH) });
      if (mine === turn && !signal.aborted) show(found);
    } catch (error) {
      fill(area, failure(error, () => load(from)));
    }
  }

  function showCounts(found) {
    const all = Object.values(found.statuses).reduce((sum, each) => sum + each, 0);
    const tab = (status, name, items) =>
      h("button", { "aria-pressed": String(status === filter.status), onclick: () => ((filter.status = status), load()) },
        status && h(`i.${status}`), name, h("small", {}, number(items)));
    fill(statuses, tab("", "All", all), Object.entries(STATUSES).map(([status, name]) => found.statuses[status] && tab(status, name, found.statuses[status])));
    fill(concepts, h("option", { value: "" }, "Every label"), state.concepts.map(({ path }) =>
      (found.concepts[path] || path === filter.concept) && h("option", { value: path, selected: path === filter.concept }, `${nameOf(path)} (${number(found.concepts[path] ?? 0)})`)));
    write(hint, `Select any that are wrong and choose a concept. Your label wins.${found.own ? ` This order leaves out the ${number(found.own)} that you labelled.` : ""}`);
  }

  /** Corrections change the counts at once. The page itself stays as it is. */
  async function recount() {
    const mine = turn;
    const found = !unsavedCount() && (await ask("results", { ...filter, count: 0 }).catch(() => null));
    if (found && mine === turn) showCounts(found);
  }

  /** What undoing calls, to show this page again. */
  function bookmark() {
    const [page, was] = [shown, { ...filter }];
    return () => page !== shown && (turn++, Object.assign(filter, was), (order.value = was.order), show(page));
  }

  function show(found) {
    const { offset, total } = (shown = found);
    showCounts(found);
    write(range, total ? `${number(offset + 1)}–${number(offset + found.cards.length)} of ${number(total)}` : "");
    [back.disabled, forth.disabled] = [offset === 0 || !found.cards.length, offset + found.cards.length >= total];
    grid.show(found.cards);
    grid.fit(area, TILE_WIDTH);
    fill(area, total ? grid.element : empty("Nothing matches", found.own ? "You labelled all of these yourself. Choose Folder order to see them." : "Choose another status or label."));
    grid.focus();
  }

  aimAt({
    give: (concept, several) => grid.give(concept, several, bookmark()),
    skip: () => grid.skip(bookmark()),
    focus: () => grid.focus(),
    key(event) {
      const step = { PageDown: 1, Enter: 1, PageUp: -1 }[event.key];
      if (step) page(step);
      return Boolean(step) || grid.key(event);
    },
  }, signal);

  function showAge() {
    const text = outOfDate().length ? `These results are out of date. ${outOfDate().join(" ")}` : "";
    write(again, state.finish.changed.length ? "Classify again with your changes" : "Classify again");
    for (const warning of [stale, root.querySelector(".menu .warning")]) write(warning, text);
  }
  fill(order, h("option", { value: "doubtful" }, "Least sure first"), h("option", { value: "folder" }, "Folder order"));
  fill(root,
    h("div.bar", {}, h("div.grow", {}, h("h1", {}, "Results"), hint), again, downloads()),
    problem, stale,
    h("div.bar.filters", {}, statuses, concepts, order, h("span.pager", {}, range, back, forth)),
    fill(area, loading()));
  showAge();
  on("state", showAge, signal);
  on("outbox", recount, signal);
  onNewWidth(() => load(place), signal);
  load();
}

export function open(root, signal) {
  let [drawn, leaving] = ["", new AbortController()];
  function draw() {
    const { step, results: made, error } = state.finish;
    const phase = step ? "working" : made ? `results ${made} ${error}` : `offer ${state.model.version > 0} ${state.labelled} ${state.files} ${error}`;
    if (phase === drawn) return;
    leaving.abort();
    [drawn, leaving] = [phase, new AbortController()];
    forgetSteps();
    (step ? progress : made ? results : offer)(root, AbortSignal.any([signal, leaving.signal]));
  }
  on("state", draw, signal);
  draw();
}
