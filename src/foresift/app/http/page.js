// Names of files and concepts only ever go into the page as text.
const MOST_SHOWN = 200;
const QUIET = { ignored: "Ignored", unsure: "No label", unfamiliar: "Unfamiliar", none: "None of the concepts" };
const byId = (id) => document.getElementById(id);
let waiting = [];
let previews = [];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A concept that is not on the path to the likeliest leaf was only kept for a target, and is not likely. */
function headline({ error, labels, status, concept, levels, scores }) {
  const [likeliest] = Object.entries(scores).sort((a, b) => b[1] - a[1])[0] ?? [];
  if (error) return error;
  if (labels.length) return labels.join(", ");
  if (status === "unfamiliar") return "Unlike anything in the training data";
  if (status === "none") return QUIET.none;
  if (status === "ignored") return `Ignored: ${likeliest}`;
  return levels[concept] > 0.5 ? `No label, but likely within ${concept}` : `No label; the best guess is ${likeliest}`;
}

function preview(tag, file, properties) {
  const made = element(tag, { src: URL.createObjectURL(file), onerror: () => made.remove(), ...properties });
  previews.push(made.src);
  return made;
}

const failure = (name, text) =>
  element("article", {}, element("div", {}, element("h2", { className: "error" }, text), element("p", {}, name)));

function card(verdict, file) {
  if (verdict.error) return failure(verdict.id, verdict.error);
  const scores = Object.entries(verdict.scores).sort((a, b) => b[1] - a[1]).map(([name, value]) =>
    element("tr", {},
      element("td", {}, name),
      element("td", {}, element("progress", { value, max: 1 })),
      element("td", {}, `${(100 * value).toFixed(1)}%`)));
  const made = element("article", {}, element("div", {},
    element("h2", {}, headline(verdict)),
    element("p", {}, verdict.id),
    element("table", {}, ...scores)));
  if (file.type.startsWith("image/")) made.prepend(preview("img", file, { alt: "" }));
  return made;
}

/** For each label, or other outcome, the stretches of time that have it. A frame lasts until the next one. */
function lanesOf(verdicts) {
  const lanes = new Map();
  const step = verdicts.length > 1 ? verdicts[1].time - verdicts[0].time : 1;
  verdicts.forEach(({ time, end, labels, status }, place) => {
    const until = end ?? verdicts[place + 1]?.time ?? time + step;
    for (const name of labels.length ? labels : [QUIET[status]]) {
      if (!lanes.has(name)) lanes.set(name, { name, quiet: !labels.length, events: [] });
      const { events } = lanes.get(name);
      if (events.at(-1)?.end >= time - 0.01) events.at(-1).end = until;
      else events.push({ start: time, end: until });
    }
  });
  return [...lanes.values()].sort((a, b) => a.quiet - b.quiet);
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;

function timeline(verdicts, file) {
  const player = preview(file.type.startsWith("audio/") ? "audio" : "video", file, { controls: true });
  const lanes = lanesOf(verdicts);
  const length = Math.max(...lanes.map((lane) => lane.events.at(-1).end));
  const mark = (name, { start, end }) => {
    const title = `${name}, ${clock(start)} to ${clock(end)}`;
    const made = element("button", { title, ariaLabel: title, onclick: () => (player.currentTime = start) });
    Object.assign(made.style, { left: `${(100 * start) / length}%`, width: `${(100 * (end - start)) / length}%` });
    return made;
  };
  const lane = (className, name, content) => element("div", { className: `lane ${className}` }, element("span", {}, name), content);
  const found = lanes.filter((each) => !each.quiet).map((each) => each.name);
  return element("article", {}, element("div", { className: "recording" },
    element("h2", {}, found.join(", ") || "No label"), element("p", {}, file.name), player,
    ...lanes.map(({ name, quiet, events }) =>
      lane(quiet ? "quiet" : "", name, element("div", { className: "track" }, ...events.map((event) => mark(name, event))))),
    lane("", "", element("div", { className: "scale" }, element("span", {}, clock(0)), element("span", {}, clock(length))))));
}

function show(verdicts, file) {
  const timed = verdicts.filter((verdict) => verdict.time !== undefined && !verdict.error);
  const others = verdicts.filter((verdict) => verdict.time === undefined || verdict.error);
  byId("results").append(...(timed.length ? [timeline(timed, file)] : []), ...others.slice(0, MOST_SHOWN).map((verdict) => card(verdict, file)));
  if (others.length > MOST_SHOWN) byId("results").append(element("p", {}, `${file.name}: the first ${MOST_SHOWN} of ${others.length} verdicts.`));
}

/** The file's verdicts; a refusal of the file is one with an error. What would stop every file is thrown. */
async function ask(file) {
  const body = new FormData();
  body.append("file", file);
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch("classify", { method: "POST", body, headers }).catch(() => null);
  if (!response) {
    // A server that refuses a large upload may close the connection before the browser reads why.
    if (await fetch("health").catch(() => null)) return [{ id: file.name, error: "The upload broke off. The file may be too large, or unreadable." }];
    throw new Error("The server does not answer. If foresift serve has stopped, start it again.");
  }
  if (response.status === 401) {
    byId("login").hidden = false;
    throw new Error("Enter this server's token.");
  }
  const answer = await response.json().catch(() => ({ detail: `The server failed (${response.status}).` }));
  if ([429, 503].includes(response.status)) throw new Error(answer.detail);
  return response.ok ? answer : [{ id: file.name, error: answer.detail }];
}

function say(text, className = "") {
  Object.assign(byId("status"), { textContent: text, className });
}

/** Work through the files that wait. After a failure, the rest wait for "Try again". */
async function proceed() {
  const mine = waiting;
  byId("again").hidden = true;
  try {
    while (mine.length) {
      say(`Classifying ${mine[0].name}…`);
      const verdicts = await ask(mine[0]);
      if (waiting !== mine) return;
      show(verdicts, mine.shift());
    }
    say("");
  } catch (error) {
    if (waiting !== mine) return;
    say(`${error.message} ${mine.length === 1 ? "1 file is" : `${mine.length} files are`} waiting.`, "error");
    byId("again").hidden = false;
  }
}

function classify(files) {
  waiting = [...files];
  previews.splice(0).forEach(URL.revokeObjectURL);
  byId("results").replaceChildren();
  proceed();
}

byId("files").onchange = (event) => {
  classify(event.target.files);
  event.target.value = "";
};
byId("again").onsubmit = (event) => {
  event.preventDefault();
  proceed();
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") classify(event.dataTransfer.files);
  });
}
