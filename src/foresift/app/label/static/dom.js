// Build elements and words. Strings always become text nodes, so a name can never turn into markup.

export const $ = (selector) => document.querySelector(selector);

function dress(element, classes, attributes, children) {
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** An element, as in h("button.primary", {onclick}, "Save"). */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

/** Replace an element's children. Lists are flattened, and what is false or null is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Set text only if it differs, so that a screen reader does not repeat it at every poll. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const kbd = (key) => h("kbd", { "aria-hidden": "true" }, key);

export const empty = (title, text, ...actions) =>
  h("div.empty", {}, h("h2", {}, title), text && h("p", {}, text), h("div.row", {}, actions));

export const loading = (text = "Loading") =>
  h("div.empty", { role: "status" }, h("div.spinner"), h("p", {}, `${text}…`));

export const failure = (error, retry) =>
  empty("This could not be loaded", error.message, h("button", { onclick: retry }, "Try again"));

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

export function timeLeft(seconds) {
  if (seconds == null) return "";
  if (seconds < 55) return `about ${Math.max(5, 5 * Math.round(seconds / 5))} s left`;
  if (seconds < 5400) return `about ${Math.round(seconds / 60)} min left`;
  return `about ${(seconds / 3600).toFixed(1)} h left`;
}

/** Ask before something that is hard to see the whole of. The promise says whether to go on. */
export function confirmed(title, lines, action) {
  const box = $("#question");
  write($("#question h2"), title);
  fill($("#question div"), lines.map((line) => h("p", {}, line)));
  write($("#question .primary"), action);
  box.returnValue = "";
  box.showModal();
  return new Promise((resolve) => box.addEventListener("close", () => resolve(box.returnValue === "yes"), { once: true }));
}

let fading;

/** Say in the footer what has just happened. */
export function notify(text, kind = "") {
  Object.assign($("#notice"), { textContent: text, className: kind, title: text });
  clearTimeout(fading);
  fading = setTimeout(() => write($("#notice"), ""), kind ? 15000 : 5000);
}
