// Give labels. A change shows at once, and counts as saved only when the server has it on disk.
//
// Until then it waits in the outbox, a copy of which is in localStorage and so outlives a reload. Each change says
// what it replaces: sending it twice does no harm, and it never overwrites a label that this tab has not seen.
// Events: "label" for each item that changes, "outbox" when something is sent or fails.

import { count, notify } from "./dom.js";
import { ask, emit, namesOf, on, refresh, state } from "./server.js";
import { remember } from "./undo.js";

const BATCH = 20;
const tab = Math.random().toString(36).slice(2);
let serial = 0;
let sending = null;

export const outbox = { waiting: [], error: null };
/** The concepts that this tab has made. No other label may bring back one that has been renamed or merged. */
export const made = new Set();

const prefix = () => `foresift ${state.work} `;
const unsaved = () => outbox.waiting.flatMap((entry) => entry.changes);
export const unsavedCount = () => new Set(unsaved().map((change) => change.id)).size;
export const isSaved = (id) => !outbox.waiting.some((entry) => entry.changes.some((change) => change.id === id));

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // Storage is full or forbidden. The outbox in memory still works, and leaving the page asks first.
  }
}

/** Take over what an earlier page left unsent. */
export function recover() {
  withStorage((storage) => {
    const keys = Object.keys(storage).filter((key) => key.startsWith(prefix()));
    outbox.waiting.push(...keys.sort().map((key) => ({ key, changes: JSON.parse(storage[key]) })));
  });
  on("state", flush);
  addEventListener("beforeunload", (event) => outbox.error && event.preventDefault());
  flush();
}

/** Bring cards from the server up to date with what it has not heard of yet. */
export function withUnsaved(cards) {
  const latest = new Map(unsaved().map((change) => [change.id, change.labels]));
  for (const card of cards) if (latest.has(card.id)) card.labels = latest.get(card.id);
  return cards;
}

function submit(changes) {
  const key = `${prefix()}${Date.now()} ${String(serial++).padStart(9, "0")} ${tab}`;
  withStorage((storage) => storage.setItem(key, JSON.stringify(changes)));
  outbox.waiting.push({ key, changes });
  for (const { id, labels } of changes) emit("label", { id, labels });
  emit("outbox");
  flush();
}

/** Send what waits. The promise ends when all is saved, or sending has failed. */
export function flush() {
  if (outbox.waiting.length) sending ??= send().finally(() => (sending = null));
  return sending;
}

async function send() {
  while (outbox.waiting.length) {
    const batch = outbox.waiting.slice(0, BATCH);
    let answer;
    try {
      answer = await ask("labels", { changes: batch.flatMap((entry) => entry.changes) });
    } catch (error) {
      outbox.error = error.message;
      return emit("outbox");
    }
    outbox.error = null;
    outbox.waiting.splice(0, batch.length);
    withStorage((storage) => batch.forEach((entry) => storage.removeItem(entry.key)));
    for (const refusal of answer.refused) emit("label", refusal);
    if (answer.refused.length) {
      notify(`${count(answer.refused.length, "label")} not saved. ${answer.refused[0].reason}`, "bad");
    }
    emit("outbox");
  }
  refresh();
}

/**
 * Label cards, each with `labelsOf(card)`: a list of concepts, empty to skip it, or null to clear it.
 * `restore` is called when the step is undone, to bring those cards back into sight.
 */
export function label(cards, labelsOf, how, restore) {
  if (!cards.length) return;
  const change = (card, labels) => ({ id: card.id, was: card.labels, labels, how, may_add: Boolean(labels?.some((path) => made.has(path))) });
  const apply = (changes) => (cards.forEach((card, place) => (card.labels = changes[place].labels)), submit(changes));
  const changes = cards.map((card) => change(card, labelsOf(card)));
  apply(changes);
  remember(() => {
    apply(changes.map((each) => ({ ...each, was: each.labels, labels: each.was })));
    restore?.();
    notify(`Undone for ${count(cards.length, state.noun)}`);
  });
  const [{ labels }] = changes;
  const what = count(cards.length, state.noun);
  notify(labels?.length ? `${what}: ${namesOf(labels)}` : `${what} ${labels ? "skipped" : "cleared"}`);
}

/** What `label` takes to give one concept, or with `several` to add or remove it. */
export function choice(concept, several) {
  if (!several) return () => [concept];
  return ({ labels }) => {
    const others = (labels ?? []).filter((each) => each !== concept);
    if (!labels?.includes(concept)) return [...others, concept];
    return others.length ? others : null;
  };
}
