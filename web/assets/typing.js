// Holds what is typed for a field that is locked or being replaced, so that no letter of a note acts as a shortcut.

import { $$ } from "./dom.js";

/** After a pause this long, a key is meant as a shortcut again. */
const PAUSE = 2000;

let held;

export const isTextField = (element) => element.matches("select, textarea, input:not([type=checkbox], [type=radio])");

function expect({ name }) {
  held = { name, text: "", at: Date.now() };
}

/** From now on, keys are meant for the field with this one's name. */
export function typeInto(field) {
  expect(field);
  resume();
}

/** Call it just before the focused field is locked or replaced. */
export function suspend() {
  if (isTextField(document.activeElement)) expect(document.activeElement);
}

export function forget() {
  held = undefined;
}

/** Hands what was typed to its field, if that takes it by now. */
export function resume() {
  const field = held && $$("input:enabled").find((input) => input.name === held.name && input.checkVisibility());
  if (!field) return;
  field.focus();
  if (held.text) {
    field.value += held.text;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
  forget();
}

/** Whether the key was meant for a field that cannot take it. */
export function takes(event) {
  if (event.key === "Escape" || Date.now() - held?.at > PAUSE) forget();
  if (!held) return false;
  held.at = Date.now();
  if (event.key === "Backspace") held.text = held.text.slice(0, -1);
  else if (event.key.length === 1) held.text += event.key;
  event.preventDefault();
  return true;
}

addEventListener("pointerdown", forget);
