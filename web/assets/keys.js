// The inbox's keys. One that answers must stand alone, and acts only on a card that its reader selected.

import * as card from "./card.js";
import { DIFF_KEYS } from "./diff.js";
import { $, isShortcut, keyed, toast } from "./dom.js";
import * as typing from "./typing.js";

/** Longer than the gap between two letters of a word. */
const ALONE = 400;

const ANSWERS = ["a", "s", "t", "d"];
const FIELDS = { n: "reason", e: "prefix" };
const STEPS = { j: 1, k: -1 };
const CONTROLS = ["o", "p", "x"];

/** Dispatches `step`, whose detail is 1 for the next request and -1 for the previous one. */
export const keys = new EventTarget();

/** The answering key that was just pressed, while it may yet turn out to begin a word. */
let held;

/** Drops the held key, and gives it back. */
function release() {
  const dropped = held;
  clearTimeout(held?.timer);
  held = undefined;
  return dropped;
}

function hold(key) {
  // The button is found now, so that the key cannot reach a card that comes later.
  const button = card.isSelected() && card.isArmed() ? keyed(key) : undefined;
  if (card.isPending() && !card.isSelected()) askToSelect();
  card.keepLocked();
  const timer = setTimeout(() => {
    release();
    if (button?.isConnected) button.click();
  }, ALONE);
  held = { key, button, timer };
}

function askToSelect() {
  toast("This request came up by itself. Press Enter or click it to select it.");
}

function typeInto(name) {
  if (card.isSelected()) {
    typing.typeInto(card.currentId, name);
    // An unlocked card has all the fields that it will get.
    if (card.isArmed()) typing.resume();
    return;
  }
  if (card.isPending()) askToSelect();
  typing.divert("");
}

/** Lets the keys that scroll move the card, wherever the focus is. Space on a control, and arrows on an option, are theirs. */
function scroll(event) {
  const detail = $("#detail");
  const page = 0.85 * (detail.clientHeight - ($(".card > footer")?.offsetHeight ?? 0));
  const distance = {
    ArrowDown: 60,
    ArrowUp: -60,
    PageDown: page,
    PageUp: -page,
    " ": event.shiftKey ? -page : page,
    End: detail.scrollHeight,
    Home: -detail.scrollHeight,
  }[event.key];
  const owners = event.key === " " ? "button, summary, input, .terminal" : "[type=radio], .terminal";
  if (!distance || event.target.closest(owners) || !detail.checkVisibility()) return;
  event.preventDefault();
  detail.scrollBy(0, distance);
}

function onKey(event) {
  if (!isShortcut(event) || event.key === "Shift") return;
  const key = event.key.toLowerCase();
  if (event.repeat && ANSWERS.includes(key)) return;
  const before = release();
  const isCharacter = [...event.key].length === 1;
  if (before && before.key !== key && isCharacter && !(key in STEPS)) {
    event.preventDefault();
    typing.divert(before.key + event.key);
    return;
  }
  if (before?.button && before.key !== key) toast("Nothing was sent");
  if (key === "enter" && !before && !card.isSelected() && card.isPending()) card.select(card.currentId);
  if (!isCharacter || key === " ") return scroll(event);
  if (key === "?" || (event.key in DIFF_KEYS && $(".diff-list"))) return;

  event.preventDefault();
  if (ANSWERS.includes(key)) hold(key);
  else if (key in FIELDS) typeInto(FIELDS[key]);
  else if (key in STEPS) keys.dispatchEvent(new CustomEvent("step", { detail: STEPS[key] }));
  else if (!CONTROLS.includes(key)) typing.divert(event.key);
  else if (!event.repeat && $("#shown")?.dataset.id === card.currentId) keyed(key)?.click();
}

addEventListener("keydown", onKey, { capture: true });
addEventListener("pointerdown", release);
