// Groups: a page of items that share a suggestion or look alike. Correct the odd ones, and accept the rest together.
//
// A page never changes by itself. What the model has learned since shows on the next one.

import { count, empty, failure, fill, h, kbd, loading, notify, number } from "../dom.js";
import { Grid, onNewWidth } from "../grid.js";
import { choice, flush, label } from "../labels.js";
import { aimAt, openPicker } from "../palette.js";
import { ask, nameOf, namesOf, on, pictureOf, state } from "../server.js";
import { Supply } from "../supply.js";

const WIDTHS = { Small: 140, Medium: 200, Large: 320 };
let tileSize = "Medium";

const titleOf = (group) => (group.concept ? nameOf(group.concept) : (group.title ?? "Look-alikes"));

export function open(root, signal, asked) {
  const grid = new Grid(`The ${state.noun}s of this group`, signal);
  const tabs = h("div.tabs", { role: "group", "aria-label": "Groups", onwheel: (event) => tabs.scrollBy(event.deltaY, 0) });
  const news = h("button.news", { hidden: true, onclick: () => start() });
  const [heading, hint, area] = [h("h1"), h("p.hint"), h("div.area")];
  const accept = h("button.primary", { onclick: (event) => event.detail < 2 && acceptRest() });
  const sizes = h("select", { "aria-label": "Picture size", onchange: resize },
    Object.keys(WIDTHS).map((name) => h("option", { selected: name === tileSize }, name)));
  const words = h("input", { type: "search", placeholder: "Search by words", "aria-label": "Search by words", maxlength: 200 });
  const search = h("form", { role: "search", hidden: !state.words, onsubmit: (event) => (event.preventDefault(), words.value.trim() && find(`words:${words.value.trim()}`)) }, words);
  const alike = h("button", { hidden: true, onclick: () => find(`like:${grid.selected[0].id}`) }, "More like this");
  let [groups, group, supply, proposal, turn, seen] = [[], { title: "Groups" }, null, [], 0, {}];

  const rest = () => grid.cards.filter((card) => !card.labels);
  const learnedSoFar = () => ({ model: state.model.leaves.join(), clusters: state.views.grouped, files: state.files });

  function describe() {
    const [left, chosen] = [rest().length, grid.selected.length];
    const unnamed = group.concept || group.title ? titleOf(group) : `These ${state.noun}s look alike`;
    fill(heading, proposal.length ? [h("span", {}, "Are these "), h("bdi", {}, namesOf(proposal)), h("span", {}, "?")] : unnamed);
    if (chosen) fill(hint, `${number(chosen)} selected. Choose what ${chosen > 1 ? "they are" : "it is"}, or skip.`);
    else if (group.review) fill(hint, "The latest come first. Select any to correct it.");
    else if (group.found && !proposal.length) fill(hint, "Best matches first. Select the right ones, and choose their concept.");
    else if (proposal.length) fill(hint, "Select the odd ones and correct them, then accept the rest.");
    else fill(hint, `Select some${state.sound ? " to hear them," : ""} and choose their concept, or choose one for the whole page.`);
    fill(accept, left ? (proposal.length ? `Accept ${number(left - grid.selected.filter((card) => !card.labels).length)}` : "Name them") : "Next page", kbd("Enter"));
    accept.disabled = !grid.cards.length;
    alike.hidden = chosen !== 1;
  }

  function drawTabs() {
    fill(tabs, groups.map((each) =>
      h("button", { "aria-pressed": String(each.list === group.list), onclick: () => choose(each), tabindex: each.list === group.list ? 0 : -1 },
        each.cover && h("img", { src: pictureOf({ id: each.cover }, "small"), alt: "", loading: "lazy" }),
        h("bdi", {}, titleOf(each)), each.count && h("small", {}, number(each.count)))));
    tabs.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  async function listGroups() {
    seen = learnedSoFar();
    news.hidden = true;
    await flush();
    groups = await ask("groups");
  }

  function show(cards) {
    grid.show(cards);
    grid.fit(area, WIDTHS[tileSize]);
    fill(area, grid.element);
    grid.focus();
  }

  async function nextPage(onwards) {
    const mine = ++turn;
    const slow = setTimeout(() => mine === turn && fill(area, loading()), 200);
    grid.cards = []; // Keys that come before the next page must not act on the last one.
    describe();
    try {
      const cards = await supply.take(grid.room(area, WIDTHS[tileSize]));
      if (mine !== turn || signal.aborted) return;
      if (!cards.length && onwards && !group.title) return step(1, true);
      show(cards);
      if (!cards.length) fill(area, nothingLeft());
    } catch (error) {
      if (mine === turn) fill(area, failure(error, () => nextPage()));
    } finally {
      clearTimeout(slow);
    }
  }

  function nothingLeft() {
    if (!state.listed) return loading("Reading the folder");
    if (group.review) return empty("That was all");
    return empty("Nothing is left here", `Some ${state.noun}s are kept for random checks, and appear only in the queue.`,
      h("a.button.primary", { href: "#queue" }, "Open the queue"));
  }

  function choose(chosen) {
    [group, supply, proposal] = [chosen, new Supply(chosen.list, "small", signal), chosen.concept ? [chosen.concept] : []];
    root.classList.toggle("review", Boolean(chosen.review));
    drawTabs();
    return nextPage();
  }

  /** Go to the neighbouring group, in a list that is brought up to date. `toWork` passes over the titled ones. */
  async function step(direction, toWork) {
    const place = groups.findIndex((each) => each.list === group.list);
    const order = direction > 0 ? groups.slice(place + 1) : groups.slice(0, Math.max(place, 0)).reverse();
    grid.cards = [];
    await listGroups().catch(() => {});
    const still = order.map(({ list }) => groups.find((each) => each.list === list));
    if (!signal.aborted) choose(still.find((each) => each && !(toWork && each.title)) ?? groups.at(direction > 0 ? 0 : -1));
  }

  async function start(first) {
    try {
      await listGroups();
    } catch (error) {
      return fill(area, failure(error, () => start(first)));
    }
    if (first) groups.unshift(first);
    const largest = groups.filter((each) => each.concept).sort((a, b) => b.count - a.count)[0];
    if (!signal.aborted) choose(groups[0].concept ? largest : groups[0]);
  }

  /** Show the matches for `words:TEXT` or `like:ID` as a group. */
  function find(list) {
    const [, kind, what] = /^(\w+):(.*)/s.exec(list);
    return start({ list, found: true, ...(kind === "like" ? { title: "More like this", cover: what } : { title: `“${what}”` }) });
  }

  /** What undoing calls, to show this page again. */
  function bookmark() {
    const page = { cards: grid.cards, group, supply, proposal };
    return () => {
      if (signal.aborted || grid.cards === page.cards) return;
      turn++;
      supply.giveBack(rest());
      ({ group, supply, proposal } = page);
      drawTabs();
      show(page.cards);
    };
  }

  /** A selected item is an odd one that has no label yet, so it is left out. */
  function acceptRest() {
    if (!grid.cards.length) return;
    if (rest().length && !proposal.length) return openPicker("");
    const cards = rest().filter((card) => !grid.selected.includes(card));
    label(cards, () => proposal, "accepted", bookmark());
    if (!group.concept && !group.title) return step(1, true);
    nextPage(true);
    recount().catch(() => {});
  }

  /** Bring the tabs' numbers up to date, and leave the tabs where they are. */
  async function recount() {
    await flush();
    const counts = new Map((await ask("groups")).map((each) => [each.list, each.count]));
    for (const each of groups) each.count = counts.get(each.list);
    drawTabs();
  }

  function resize() {
    tileSize = sizes.value;
    supply?.giveBack(rest());
    if (supply) nextPage();
  }

  function onState() {
    const now = learnedSoFar();
    const ready = now.model && now.model !== seen.model ? "Suggestions are ready" : now.clusters && !seen.clusters ? "Groups are ready"
      : now.files > seen.files && !state.views.running && !state.model.training ? `${count(now.files - seen.files, "new file")}` : "";
    if (ready && supply) fill(news, ready).hidden = false;
    if (supply && !grid.cards.length && area.querySelector(".spinner") && state.listed && !supply.fetching) nextPage();
  }

  aimAt({
    give(concept, several) {
      if (grid.selected.length || group.review) return grid.give(concept, several, bookmark());
      proposal = choice(concept, several)({ labels: proposal }) ?? [];
      describe();
      if (proposal.length) notify(`Press Enter to label ${count(rest().length, state.noun)} ${namesOf(proposal)}`);
    },
    skip: () => grid.skip(bookmark()),
    focus: () => grid.focus(),
    key(event) {
      const act = { Enter: acceptRest, PageDown: () => nextPage(true), ".": () => step(1), ",": () => step(-1) }[event.key];
      if (act && supply) act();
      return Boolean(act) || grid.key(event);
    },
  }, signal);

  grid.onchange = describe;
  fill(root,
    h("div.top", {}, tabs, news, search),
    h("div.bar", {}, h("div.grow", {}, heading, hint), alike, sizes,
      h("button", { onclick: () => supply && nextPage(true), title: "Page Down" }, "Show others"), accept),
    fill(area, loading()));
  describe();
  on("state", onState, signal);
  onNewWidth(resize, signal);
  if (asked.startsWith("like:")) find(asked);
  else start();
}
