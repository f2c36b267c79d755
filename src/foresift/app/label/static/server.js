// Talk to the server, and keep a copy of its state. Events: "state" after each poll, "connection" on a change.

const POLL_MS = 1000;
const PATIENCE_MS = 20000;
export const LONG_MS = 600000; // For a trial of settings, or a first search, which loads the network of the words.
const events = new EventTarget();

export const state = {};
export const connection = { lost: false };

export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, handle, signal) => events.addEventListener(name, (event) => handle(event.detail), { signal });

function setLost(lost) {
  if (connection.lost === lost) return;
  connection.lost = lost;
  emit("connection");
}

/** GET, or POST if there is a body. A post names the work folder, so that another one's server refuses it. */
export async function ask(path, body, patience = PATIENCE_MS) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json", "Foresift-Work": state.work },
    body: JSON.stringify(body),
  };
  let response;
  try {
    response = await fetch(`api/${path}`, { ...post, signal: AbortSignal.timeout(patience) });
  } catch {
    setLost(true);
    throw new Error("The server does not answer.");
  }
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Error(answer?.detail ?? `The server failed (${response.status}).`);
  return answer;
}

let asked = 0;

export async function refresh() {
  const turn = ++asked;
  const fresh = await ask("state").catch(() => null);
  if (!fresh || turn !== asked) return;
  if (state.work && state.work !== fresh.work) return location.reload();
  Object.assign(state, fresh);
  setLost(false);
  emit("state");
}

export async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

/** Have the header say that a screen holds something unsaved, or with no `text` that it no longer does. */
export function markUnsaved(root, text) {
  if (text) root.dataset.unsaved = text;
  else delete root.dataset.unsaved;
  emit("unsaved");
}

/** A concept's last name, or its whole path where another has the same. */
export function nameOf(path) {
  return state.concepts.find((concept) => concept.path === path)?.name ?? path;
}

export const namesOf = (paths) => paths.map(nameOf).join(", ");

/** With `whole`, a thumbnail is not cut to its subject, and a large picture has no box. Event: "framing". */
export const framing = { whole: false };
export const pictureOf = (card, size) => `pictures/${size}/${card.id}${framing.whole ? "?whole=1" : ""}`;
