// Concepts: an outline of names with descriptions. A row remembers the path that it had, so its labels follow it.

import { count, fill, h, notify } from "../dom.js";
import { Grid } from "../grid.js";
import { flush, forgetHistory } from "../labels.js";
import { ask, on, refresh, state } from "../server.js";

const PREVIEW = 20;
let draft = null; // Unsaved edits, which outlive a visit to another screen.

const blank = (depth = 0, name = "") => ({ name, depth, description: "", was: null, count: 0 });

function fromServer() {
  const rows = state.concepts.map(({ path, description, count }) => {
    const names = path.split("/");
    return { name: names.at(-1), depth: names.length - 1, description, was: path, count };
  });
  return { rows: rows.length ? rows : [blank(), blank(), blank()], context: state.context, revision: state.revision };
}

/** Rows from pasted text: names part at commas and line ends, and indenting nests them. */
function parse(text, depth) {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  const indents = [...new Set(lines.map((line) => line.search(/\S/)))].sort((a, b) => a - b);
  return lines.flatMap((line) =>
    line.split(",").filter((name) => name.trim()).map((name) => blank(depth + indents.indexOf(line.search(/\S/)), name.trim())));
}

function withPaths(rows) {
  const above = [];
  return rows.flatMap((row) => {
    const names = row.was ? [row.name] : row.name.split(",");
    return names.filter((name) => name.trim()).map((name) => {
      above.splice(row.depth, Infinity, name.trim());
      return { path: above.join("/"), description: row.description.trim(), was: row.was };
    });
  });
}

export function open(root, signal) {
  const edits = draft ?? fromServer();
  const { rows } = edits;
  const first = !state.concepts.length;
  const list = h("div.outline");
  const problem = h("p.bad", { role: "alert" });
  const discard = h("button", { type: "button", hidden: !draft, onclick: () => ((draft = null), dispatchEvent(new Event("hashchange"))) }, "Discard changes");
  const touch = () => ((draft = edits), (discard.hidden = false));

  function change(focusOn) {
    touch();
    if (!rows.length) rows.push(blank());
    rows.forEach((row, place) => (row.depth = Math.max(0, Math.min(row.depth, place ? rows[place - 1].depth + 1 : 0))));
    draw();
    list.querySelectorAll(".name")[Math.max(0, Math.min(focusOn, rows.length - 1))].focus();
  }

  /** The place after a row and all that is nested in it. */
  function endOf(place) {
    const next = rows.findIndex((row, each) => each > place && row.depth <= rows[place].depth);
    return next < 0 ? rows.length : next;
  }

  function indent(place, step) {
    const depth = rows[place].depth + step;
    if (depth < 0 || depth > (rows[place - 1]?.depth ?? -1) + 1) return;
    rows.slice(place, endOf(place)).forEach((row) => (row.depth += step));
    change(place);
  }

  function remove(place) {
    rows.slice(place + 1, endOf(place)).forEach((row) => row.depth--);
    rows.splice(place, 1);
    change(place - 1);
  }

  function onKey(event, place) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) save(event);
    else if (event.key === "Enter") {
      const end = endOf(place);
      if (rows[end]?.name !== "") rows.splice(end, 0, blank());
      rows[end].depth = rows[place].depth;
      change(end);
    } else if (step && event.altKey && event.shiftKey) indent(place, step);
    else return;
    event.preventDefault();
  }

  function onPaste(event, place) {
    const pasted = parse(event.clipboardData.getData("text"), rows[place].depth);
    if (pasted.length < 2 || rows[place].name || rows[place].was) return;
    event.preventDefault();
    rows.splice(place, 1, ...pasted);
    change(place + pasted.length - 1);
  }

  function draw() {
    const field = (row, key, place, attributes) =>
      h(`input.${key}`, { value: row[key], oninput: (event) => ((row[key] = event.target.value), touch()),
        onkeydown: (event) => onKey(event, place), autocomplete: "off", ...attributes });
    const tool = (sign, name, onclick, disabled) => h("button.icon", { type: "button", "aria-label": name, title: name, onclick, disabled }, sign);
    fill(list, rows.map((row, place) =>
      h("div.line", {},
        h("div", { style: { paddingLeft: `${20 * row.depth}px` } },
          field(row, "name", place, { "aria-label": `Concept ${place + 1}`, maxlength: 200, onpaste: (event) => onPaste(event, place),
            placeholder: (first && ["fox", "badger", "empty"][place]) || "Name" })),
        state.words && field(row, "description", place, { "aria-label": `Description of concept ${place + 1}`, maxlength: 500, placeholder: "Description, if the name does not say it" }),
        tool("←", "Move out one level (Alt+Shift+Left)", () => indent(place, -1), !row.depth),
        tool("→", "Nest under the one above (Alt+Shift+Right)", () => indent(place, 1), !place || row.depth > rows[place - 1].depth),
        tool("×", row.count ? `It has ${count(row.count, "label")}. To merge it, give it another concept's name` : "Remove", () => remove(place), row.count > 0))));
  }

  async function save(event) {
    event.preventDefault();
    try {
      await flush();
      await ask("concepts", { revision: edits.revision, context: edits.context.trim(), concepts: withPaths(rows) });
    } catch (error) {
      problem.textContent = error.message;
      return;
    }
    draft = null;
    forgetHistory();
    await refresh();
    notify("Concepts saved");
    location.hash = "groups";
  }

  const preview = new Grid("Some of the folder", signal).withOwnKeys();
  const title = h("h2");
  let asked = false;
  function showFolder() {
    fill(title, h("bdi", {}, state.folder), h("small", {}, ` ${count(state.files, "file")}`));
    if (asked || !(state.listed || state.files >= PREVIEW)) return;
    asked = true;
    ask("cards", { list: "sample", count: PREVIEW }).then((cards) => preview.show(cards), () => (asked = false));
  }

  const context = h("input", { value: edits.context, maxlength: 200, placeholder: "a photo", oninput: (event) => ((edits.context = event.target.value), touch()) });
  fill(root,
    h("form", { onsubmit: save },
      h("h1", {}, first ? "What are you looking for?" : "Concepts"),
      h("p.lead", {}, state.words
        ? "Name each thing to tell apart. The model starts from these words, so it has suggestions before your first label."
        : `Name each thing to tell apart, or start with none and name groups of similar ${state.noun}s as you meet them.`),
      state.words && h("label.field", {}, h("span", {}, "Every picture is ", h("small", {}, "(for example, a camera trap photo)")), context),
      list,
      h("div.row", {},
        h("button", { type: "button", onclick: () => (rows.push(blank()), change(rows.length)) }, "+ Add a concept"),
        h("span.hint", {}, "Enter adds a line. You can paste a list.")),
      problem,
      h("div.row.submit", {}, h("button.primary", {}, first ? "Start labelling" : "Save and go on labelling"), discard)),
    h("section.preview", {}, title, preview.element));
  draw();
  showFolder();
  on("state", showFolder, signal);
  addEventListener("beforeunload", (event) => draft && event.preventDefault(), { signal });
  if (first) list.querySelector("input").focus();
}
