// The frame around the screens: which one is open, the keys, and what the header and footer say.

import { $, count, fill, loading, notify, number, timeLeft, write } from "./dom.js";
import { made, outbox, recover, unsavedCount } from "./labels.js";
import { labelKey } from "./palette.js";
import * as blanks from "./screens/blanks.js";
import * as concepts from "./screens/concepts.js";
import * as decide from "./screens/decide.js";
import * as finish from "./screens/finish.js";
import * as groups from "./screens/groups.js";
import * as quality from "./screens/quality.js";
import * as queue from "./screens/queue.js";
import { ask, connection, emit, framing, on, poll, refresh, state } from "./server.js";
import { canUndo, forgetSteps, undo } from "./undo.js";

const SCREENS = { concepts, groups, queue, quality, blanks, decide, finish };
let leaving = new AbortController();
let reshaped;

/** The address is #screen or #screen/argument. Each screen has open(root, signal, argument). */
function route() {
  const [, asked, argument] = /^#?([^/]*)\/?(.*)/.exec(location.hash);
  const name = Object.hasOwn(SCREENS, asked) ? asked : state.concepts.length ? "groups" : "concepts";
  leaving.abort();
  leaving = new AbortController();
  forgetSteps();
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${argument === "blanks" ? argument : name}` ? "page" : "false");
  }
  document.title = `${$("nav [aria-current=page]").textContent} · ${state.folder} · foresift`;
  const root = document.createElement("div");
  root.className = `screen ${name}`;
  fill($("main"), root);
  SCREENS[name].open(root, leaving.signal, argument);
}

/** Suggestions on the screen are void once concepts have been renamed, merged or removed, in any tab or by hand. */
function followConcepts() {
  if (reshaped === state.reshaped) return;
  reshaped = state.reshaped;
  made.clear();
  if (!$(".screen.concepts")) route();
}

function showSafety() {
  const waiting = unsavedCount();
  const kept = waiting ? ` This browser keeps ${count(waiting, "unsaved label")}, and goes on trying.` : "";
  const trouble = connection.lost
    ? "The connection is lost. If foresift label has stopped, start it again."
    : (state.problem ?? outbox.error);
  $("#alarm").hidden = !trouble;
  write($("#alarm"), trouble ? trouble + kept : "");
  const stuck = connection.lost || outbox.error;
  const held = $("main [data-unsaved]")?.dataset.unsaved;
  const calm = connection.lost ? "Offline" : (held ?? (state.problem ? "See below" : "All saved"));
  write($("#saved"), waiting ? (stuck ? `${number(waiting)} not saved` : "Saving…") : calm);
  $("#saved").className = stuck || held === "Not saved" || state.problem ? "bad" : waiting || held ? "" : "good";
  $("#undo").disabled = !canUndo();
  $("#rescue").hidden = !state.rescued;
  if (state.rescued) write($("#rescue span"), `labels.csv was saved from an older copy. Its edits are taken in, and the ${count(state.rescued, "label")} that changed here since ${state.rescued > 1 ? "are" : "is"} kept.`);
}

function reframe() {
  framing.whole = !framing.whole;
  $("#framing").ariaPressed = framing.whole;
  notify(framing.whole ? "Showing whole frames" : "Showing the subject, where one was found");
  emit("framing");
}

function showProgress() {
  const { views, model } = state;
  const leftOut = state.left_out ? ` · ${count(state.left_out, "file")} left out` : "";
  write($("#tally"), `${count(state.labelled, "label")} · ${count(state.files, "file")}${state.listed ? "" : " so far"}${leftOut}`);
  $("#tally").title = state.left_out ? "The terminal names the files that were left out, and why." : "";
  const learned = model.labels ? `Learned from ${count(model.labels, "label")}` : "Going by the names";
  write($("#learning"), model.training ? "Learning…" : model.version ? learned : "No model yet");
  $("#learning").className = model.training ? "busy" : "";
  $("#framing").hidden = !state.subjects;
  $("#looking").hidden = !views.running;
  Object.assign($("#looking progress"), { max: views.total || 1, value: views.done });
  const looked = [`Looked at ${number(views.done)} of ${number(views.total)}`, timeLeft(views.seconds_left)];
  write($("#looking span"), views.done ? looked.filter(Boolean).join(", ") : "Getting ready; the first run downloads the networks");
}

function onKey(event) {
  if (event.defaultPrevented || $("dialog[open]") || event.target.closest("input:not([type=checkbox]), textarea, select")) return;
  if (event.key.toLowerCase() === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey) undo();
  else if (event.key === "?") $("#keys").showModal();
  else if (event.key === "-" && state.subjects && !event.ctrlKey && !event.metaKey) reframe();
  else if (event.key === "/" && $("input[type=search]")) $("input[type=search]").select();
  else if (!labelKey(event)) return;
  event.preventDefault();
}

const starting = new AbortController();
on("state", () => {
  starting.abort();
  document.body.classList.toggle("sound", state.sound);
  reshaped = state.reshaped;
  recover();
  route();
  addEventListener("hashchange", route);
  addEventListener("keydown", onKey);
}, starting.signal);
for (const name of ["state", "connection", "outbox", "steps", "unsaved"]) on(name, showSafety);
on("state", showProgress);
on("state", followConcepts);
on("similar", (card) => (location.hash = `groups/like:${card.id}`));
$("#undo").addEventListener("click", (event) => (event.detail && event.target.blur(), undo()));
$("#framing").addEventListener("click", (event) => (event.detail && event.currentTarget.blur(), reframe()));
for (const button of document.querySelectorAll("#rescue button")) {
  button.addEventListener("click", () => ask("rescue", { keep: button.value === "keep" }).then(refresh, (error) => notify(error.message, "bad")));
}
$("#show-keys").addEventListener("click", () => $("#keys").showModal());
fill($("main"), loading());
poll();
