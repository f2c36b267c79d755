// Concepts: an outline of names with descriptions. A row remembers the path that it had, so its labels follow it.

import { confirmed, count, fill, h, notify, write } from "../dom.js";
import { Grid } from "../grid.js";
import { flush } from "../labels.js";
import { ask, markUnsaved, on, refresh, state } from "../server.js";
import { forgetSteps, remember } from "../undo.js";

const PREVIEW = 20;
let draft = null; // Unsaved edits, which outlive a visit to another screen.

const blank = (depth = 0, name = "") => ({ name, depth, description: "", was: null, count: 0 });

const fold = (path) => path.split("/").map((name) => name.trim().toLowerCase().replace(/\s+/g, " ")).filter(Boolean).join("/");
const reopen = () => dispatchEvent(new Event("hashchange"));

function rowOf({ path, description, count }) {
  const names = path.split("/");
  return { name: names.at(-1), depth: names.length - 1, description, was: path, count };
}

/** `base` is what the server had when the edits began. */
function fromServer() {
  const rows = state.concepts.map(rowOf);
  const base = { concepts: state.concepts, context: state.context, revision: state.revision };
  return { rows: rows.length ? rows : [blank(), blank(), blank()], context: state.context, base };
}

/** Take what has changed elsewhere into the edits, wherever the person has typed nothing. */
function rebase(edits) {
  const { rows, base } = edits;
  const find = (concepts, path) => concepts.find((concept) => concept.path === path);
  for (const row of rows.filter((each) => each.was)) {
    const [then, now] = [rowOf(find(base.concepts, row.was)), find(state.concepts, row.was)];
    if (now) Object.assign(row, { count: now.count }, row.description === then.description && { description: now.description });
    else if (row.name === then.name && row.description === then.description) rows.splice(rows.indexOf(row), 1);
    else Object.assign(row, { was: null, count: 0 });
  }
  for (const concept of state.concepts.filter(({ path }) => !find(base.concepts, path))) {
    const typed = withPaths(rows).find(({ path, row }) => !row.was && fold(path) === fold(concept.path));
    const parent = rows.findIndex((row) => row.was === concept.path.split("/").slice(0, -1).join("/"));
    if (typed && !typed.row.name.includes(",")) Object.assign(typed.row, { was: concept.path, count: concept.count });
    else if (parent < 0) rows.push({ ...rowOf(concept), name: concept.path, depth: 0 });
    else rows.splice(parent + 1, 0, { ...rowOf(concept), depth: rows[parent].depth + 1 });
  }
  if (edits.context === base.context) edits.context = state.context;
  edits.base = fromServer().base;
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
      return { path: above.join("/"), description: row.description.trim(), was: row.was, row };
    });
  });
}

/** What a row will become, where that is not just its name, and whether that keeps it from being saved. */
function remarkOn(row, lines) {
  const own = lines.filter((line) => line.row === row);
  const told = ({ path }) => path.split("/").map((name) => name.trim()).filter(Boolean).reverse().map((name) => `“${name}”`).join(" inside ");
  const twin = own.length === 1 && lines.find((line) => line.row !== row && fold(line.path) === fold(own[0].path));
  if (row.name.includes(";")) return { bad: true, text: "A name cannot hold a semicolon." };
  if (row.count && !fold(row.name)) return { bad: true, text: `It has ${count(row.count, "label")}, so it needs a name. To merge it, give it another concept's.` };
  if (own.some((line) => !fold(line.path.split("/").slice(row.depth).join("/"))) && row.name.includes("/")) return { bad: true, text: "A slash alone is no name." };
  if (twin && row.was !== own[0].path) return { text: `Merges with the other ${told(twin)}.` };
  if (own.length > 1) return { text: `Becomes ${own.length} concepts: ${own.map(told).join(", ")}.` };
  return { text: own.length && row.name.includes("/") ? `Becomes ${told(own[0])}.` : "" };
}

/** One sentence for each set of saved concepts that become one. */
function merges(lines) {
  const sets = Map.groupBy(lines.filter((line) => line.was), (line) => fold(line.path));
  const told = ({ was, row }) => `“${was}” (${count(row.count, "label")})`;
  return [...sets.values()].filter((set) => set.length > 1).map((set) => `${set.map(told).join(" and ")} become one concept, “${set[0].path}”.`);
}

async function undoSaved() {
  try {
    await ask("concepts/undo", {});
    await refresh();
    notify("The concepts and their labels are as they were");
  } catch (error) {
    notify(error.message, "bad");
  }
  reopen();
}

export function open(root, signal) {
  const edits = draft ?? fromServer();
  const { rows } = edits;
  const first = !state.concepts.length;
  const list = h("div.outline");
  const problem = h("p.bad", { role: "alert" });
  const discard = h("button", { type: "button", onclick: () => ((draft = null), reopen()) }, "Discard changes");

  /** Undo drops the unsaved edits if there are any, and else takes back the last save. */
  function showStatus(refusal = "") {
    const lines = withPaths(rows);
    list.querySelectorAll(".remark").forEach((remark, place) => {
      const { text, bad } = remarkOn(rows[place], lines);
      write(remark, text);
      remark.classList.toggle("bad", Boolean(bad));
      list.querySelectorAll(".name")[place].ariaInvalid = Boolean(bad);
    });
    write(problem, refusal);
    discard.hidden = !draft;
    markUnsaved(root, draft && (refusal ? "Not saved" : "Unsaved edits"));
    forgetSteps();
    if (draft || state.can_undo) remember(draft ? () => discard.click() : undoSaved);
  }

  const touch = () => ((draft = edits), showStatus());

  function change(focusOn) {
    draft = edits;
    draw();
    list.querySelectorAll(".name")[Math.max(0, Math.min(focusOn, rows.length - 1))].focus();
  }

  function follow() {
    if (edits.base.revision === state.revision) return;
    const typing = document.activeElement;
    const [row, caret] = [typing.row, typing.selectionStart];
    if (draft) rebase(edits);
    else return reopen();
    context.value = edits.context;
    draw();
    const again = [...list.querySelectorAll("input")].find((input) => input.row === row && input.className === typing.className);
    again?.focus();
    again?.setSelectionRange(caret, caret);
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
    if (!rows.length) rows.push(blank());
    rows.forEach((row, place) => (row.depth = Math.max(0, Math.min(row.depth, place ? rows[place - 1].depth + 1 : 0))));
    const field = (row, key, place, attributes) =>
      Object.assign(h(`input.${key}`, { value: row[key], oninput: (event) => ((row[key] = event.target.value), touch()),
        onkeydown: (event) => onKey(event, place), autocomplete: "off", ...attributes }), { row });
    const tool = (sign, name, onclick, disabled) => h("button.icon", { type: "button", "aria-label": name, title: name, onclick, disabled }, sign);
    fill(list, rows.map((row, place) =>
      h("div.line", {},
        h("div", { style: { paddingLeft: `${20 * row.depth}px` } },
          field(row, "name", place, { "aria-label": `Concept ${place + 1}`, maxlength: 200, onpaste: (event) => onPaste(event, place),
            placeholder: (first && ["fox", "badger", "empty"][place]) || "Name" })),
        state.words && field(row, "description", place, { "aria-label": `Description of concept ${place + 1}`, maxlength: 500, placeholder: "Description, if the name does not say it" }),
        tool("←", "Move out one level (Alt+Shift+Left)", () => indent(place, -1), !row.depth),
        tool("→", "Nest under the one above (Alt+Shift+Right)", () => indent(place, 1), !place || row.depth > rows[place - 1].depth),
        tool("×", row.count ? `It has ${count(row.count, "label")}. To merge it, give it another concept's name` : "Remove", () => remove(place), row.count > 0),
        h("p.remark", { role: "status" }))));
    showStatus();
  }

  async function save(event) {
    event.preventDefault();
    const wrong = list.querySelector("[aria-invalid=true]");
    if (wrong) return (showStatus(`Not saved. ${wrong.closest(".line").lastChild.textContent}`), wrong.focus());
    await flush();
    await refresh();
    if (signal.aborted) return;
    const lines = withPaths(rows);
    const merging = merges(lines);
    if (merging.length && !(await confirmed("Merge these concepts?", [...merging, "Their labels and descriptions are joined. Undo on this screen parts them again."], "Merge"))) return;
    try {
      await ask("concepts", { revision: edits.base.revision, context: edits.context.trim(), concepts: lines.map(({ row, ...line }) => line) });
    } catch (error) {
      draft = edits;
      return showStatus(`Not saved. ${error.message}`);
    }
    draft = null;
    await refresh();
    notify(merging.length ? "Merged. Undo parts them again" : "Concepts saved");
    if (!merging.length) location.hash = "groups";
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
      h("div.row.submit", {}, problem, h("button.primary", {}, first ? "Start labelling" : "Save and go on labelling"), discard)),
    h("section.preview", {}, title, preview.element));
  draw();
  showFolder();
  follow();
  on("state", showFolder, signal);
  on("state", follow, signal);
  addEventListener("beforeunload", (event) => draft && event.preventDefault(), { signal });
  if (first) list.querySelector("input").focus();
}
