// The ways to name a concept: the list at the side, its number keys, and the type-ahead.
//
// They act on the current target, an object with give(concept, several), skip(), key(event) and focus().

import { $, fill, h, kbd, number, write } from "./dom.js";
import { made } from "./labels.js";
import { on, state } from "./server.js";

const MATCHES = 8;
const targets = [];
const palette = $("#palette");
const picker = $("#picker");
const input = picker.querySelector("input");
let drawn = "";
let matches = [];
let active = 0;

const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/[_\s]+/g, " ").trim();

/** Make this the target until `signal` aborts. */
export function aimAt(target, signal) {
  targets.push(target);
  palette.hidden = false;
  signal.addEventListener("abort", () => {
    targets.splice(targets.indexOf(target), 1);
    palette.hidden = !targets.length;
  });
}

function give(concept, several) {
  targets.at(-1)?.give(concept, several);
  targets.at(-1)?.focus();
}

export const keyOf = (path) => state.concepts.find((concept) => concept.path === path)?.key || undefined;

function conceptRow({ path, name, leaf }) {
  const [key, names] = [keyOf(path), path.split("/")];
  const indent = { paddingLeft: `${6 + 14 * Math.min(names.length - 1, 5)}px` };
  return h(leaf ? "li" : "li.broad", {},
    h("button.concept",
      { onclick: (event) => event.detail < 2 && give(path, event.shiftKey), title: path, "aria-label": name, "aria-keyshortcuts": key, style: indent },
      (leaf || key) && kbd(key ?? ""), h("bdi", {}, names.at(-1)), h("small")),
    h("button.add",
      { onclick: () => give(path, true), title: "Add as one of several", "aria-label": `Add ${name} as one of several`, tabindex: -1 },
      "+"));
}

function draw() {
  const shape = JSON.stringify(state.concepts.map(({ path, key }) => [path, key]));
  if (shape !== drawn) {
    drawn = shape;
    fill(palette,
      h("button.find", { onclick: () => openPicker("") }, "Find or add a concept", kbd("a–z")),
      h("ul", {}, state.concepts.map(conceptRow)),
      !state.concepts.length && h("p.hint", {}, "No concepts yet. Type a name for what you see, and it appears here."),
      h("button.skip", { onclick: () => (targets.at(-1).skip(), targets.at(-1).focus()) }, "Skip", kbd("Del")));
  }
  palette.querySelectorAll("li small").forEach((cell, row) => {
    write(cell, state.concepts[row].count ? number(state.concepts[row].count) : "");
  });
}

/** The concepts that fit what is typed, the closest first, and last the offer to make it a new one. */
function search(text) {
  const typed = fold(text);
  const rank = ({ path }) => {
    const name = fold(path.split("/").at(-1));
    const exact = name === typed || `/${fold(path)}`.endsWith(`/${typed}`);
    return [exact, name.startsWith(typed), name.includes(` ${typed}`), fold(path).includes(typed)].indexOf(true);
  };
  const found = state.concepts.filter((concept) => rank(concept) >= 0).sort((a, b) => rank(a) - rank(b) || b.leaf - a.leaf);
  const names = text.split("/").map((name) => name.trim()).filter(Boolean);
  if (!names.length || text.includes(";") || found.some((concept) => rank(concept) === 0)) return found.slice(0, MATCHES);
  const parent = names.length > 1 && state.concepts.find((concept) => fold(concept.name) === fold(names[0]));
  const path = [parent ? parent.path : names[0], ...names.slice(1)].join("/");
  return [...found.slice(0, MATCHES), { path, fresh: true }];
}

function drawMatches() {
  const rows = matches.map(({ path, fresh }, place) =>
    h("li", { role: "option", id: `match-${place}`, "aria-selected": String(place === active), onclick: (event) => pick(place, event.shiftKey) },
      h("bdi", {}, path.split("/").at(-1)),
      h("small", {}, path.includes("/") && `inside ${path.split("/").slice(0, -1).join(" › ")}`),
      fresh ? h("span.tag", {}, "New concept") : keyOf(path) && kbd(keyOf(path))));
  fill($("#matches"), rows, input.value.includes(";") && h("li.hint", {}, "A name cannot hold a semicolon."));
  input.setAttribute("aria-activedescendant", `match-${active}`);
}

function research() {
  [matches, active] = [search(input.value), 0];
  drawMatches();
}

export function openPicker(text) {
  input.value = text;
  research();
  picker.showModal();
  input.setSelectionRange(text.length, text.length);
}

function pick(place, several) {
  if (!matches[place]) return;
  picker.close();
  if (matches[place].fresh) made.add(matches[place].path);
  give(matches[place].path, several);
}

input.addEventListener("input", research);
input.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[event.key];
  if (event.isComposing || (step === undefined && event.key !== "Enter")) return;
  event.preventDefault();
  if (event.key === "Enter") return pick(active, event.shiftKey);
  active = (active + step) % matches.length || 0;
  drawMatches();
});

/** Act on a key for the current target, and say whether it was taken. */
export function labelKey(event) {
  const target = targets.at(-1);
  if (!target || event.altKey) return false;
  // A held key would label items that nobody has looked at.
  if (event.repeat && !event.key.startsWith("Arrow")) return !event.ctrlKey && !event.metaKey && event.key !== "Tab";
  if (["Enter", " "].includes(event.key) && event.target.closest("button, a, audio, summary")) return false;
  if (target.key(event)) return true;
  if (event.ctrlKey || event.metaKey) return false;
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
  const concept = digit && state.concepts.find(({ key }) => key === digit);
  if (concept) give(concept.path, event.shiftKey);
  else if (["Delete", "Backspace"].includes(event.key)) target.skip();
  else if (/^\p{L}$/u.test(event.key)) openPicker(event.key);
  else return false;
  return true;
}

on("state", draw);
