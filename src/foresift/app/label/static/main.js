// The frame around the screens: which one is open, the keys, and what the header and footer say.

import { $, count, fill, loading, number, timeLeft, write } from "./dom.js";
import { canUndo, outbox, recover, undo, unsavedCount } from "./labels.js";
import { labelKey } from "./palette.js";
import * as concepts from "./screens/concepts.js";
import * as decide from "./screens/decide.js";
import * as finish from "./screens/finish.js";
import * as groups from "./screens/groups.js";
import * as quality from "./screens/quality.js";
import * as queue from "./screens/queue.js";
import { connection, on, poll, state } from "./server.js";

const SCREENS = { concepts, groups, queue, quality, decide, finish };
let leaving = new AbortController();

/** The address is #screen or #screen/argument. Each screen has open(root, signal, argument). */
function route() {
  const [asked, argument] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(SCREENS, asked) ? asked : state.concepts.length ? "groups" : "concepts";
  leaving.abort();
  leaving = new AbortController();
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${name}` ? "page" : "false");
  }
  document.title = `${$("nav [aria-current=page]").textContent} · ${state.folder} · foresift`;
  const root = document.createElement("div");
  root.className = `screen ${name}`;
  fill($("main"), root);
  SCREENS[name].open(root, leaving.signal, argument);
}

function showSafety() {
  const waiting = unsavedCount();
  const kept = waiting ? ` This browser keeps ${count(waiting, "unsaved label")}, and goes on trying.` : "";
  const trouble = connection.lost
    ? "The connection is lost. If foresift label has stopped, start it again."
    : (outbox.error ?? state.problem);
  $("#alarm").hidden = !trouble;
  write($("#alarm"), trouble ? trouble + kept : "");
  const stuck = connection.lost || outbox.error;
  write($("#saved"), waiting ? (stuck ? `${number(waiting)} not saved` : "Saving…") : connection.lost ? "Offline" : "All saved");
  $("#saved").className = stuck ? "bad" : waiting ? "" : "good";
  $("#undo").disabled = !canUndo();
}

function showProgress() {
  const { views, model } = state;
  const leftOut = state.left_out ? ` · ${count(state.left_out, "file")} left out` : "";
  write($("#tally"), `${count(state.labelled, "label")} · ${count(state.files, "file")}${state.listed ? "" : " so far"}${leftOut}`);
  $("#tally").title = state.left_out ? "The terminal names the files that were left out, and why." : "";
  const learned = model.labels ? `Learned from ${count(model.labels, "label")}` : "Going by the names";
  write($("#learning"), model.training ? "Learning…" : model.version ? learned : "No model yet");
  $("#learning").className = model.training ? "busy" : "";
  $("#looking").hidden = !views.running;
  Object.assign($("#looking progress"), { max: views.total || 1, value: views.done });
  const looked = [`Looked at ${number(views.done)} of ${number(views.total)}`, timeLeft(views.seconds_left)];
  write($("#looking span"), views.done ? looked.filter(Boolean).join(", ") : "Getting ready; the first run downloads the networks");
}

function onKey(event) {
  if (event.defaultPrevented || $("dialog[open]") || event.target.closest("input, textarea, select")) return;
  if (event.key.toLowerCase() === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey) undo();
  else if (event.key === "?") $("#keys").showModal();
  else if (!labelKey(event)) return;
  event.preventDefault();
}

const starting = new AbortController();
on("state", () => {
  starting.abort();
  document.body.classList.toggle("sound", state.sound);
  recover();
  route();
  addEventListener("hashchange", route);
  addEventListener("keydown", onKey);
}, starting.signal);
for (const name of ["state", "connection", "outbox"]) on(name, showSafety);
on("state", showProgress);
on("similar", (card) => (location.hash = `groups/${card.id}`));
$("#undo").addEventListener("click", (event) => (event.detail && event.target.blur(), undo()));
$("#show-keys").addEventListener("click", () => $("#keys").showModal());
fill($("main"), loading());
poll();
