// The steps that Undo takes back. They belong to the screen that is open, and are forgotten when it is left.

import { notify } from "./dom.js";
import { emit } from "./server.js";

const MOST = 200;
const steps = [];

export const canUndo = () => steps.length > 0;

/** `takeBack` undoes the step, and brings what it changed into sight. */
export function remember(takeBack) {
  steps.push(takeBack);
  steps.splice(0, steps.length - MOST);
  emit("steps");
}

export function forgetSteps() {
  steps.length = 0;
  emit("steps");
}

export function undo() {
  if (canUndo()) steps.pop()();
  else notify("Nothing to undo on this screen");
  emit("steps");
}
