// The card on show. Only its reader replaces it, and a card that has just appeared takes no answer.

import { $, coalesced, fragment, Refused, report, request, toast } from "./dom.js";
import * as typing from "./typing.js";

/** Longer than a double click, and than the time to hold back a key that was meant for the card before. */
const ARMING = 500;

const inbox = $("#inbox");
const detail = $("#detail");
const query = inbox.dataset.query;

/**
 * Dispatches `changed` when another card is shown or selected. Dispatches `answered` when this reader has answered the
 * card, with the ids that were answered along with it as its detail.
 */
export const cards = new EventTarget();

/** The approval that is on show or on its way. */
export let currentId = $("#shown")?.dataset.id;
let answering = false;
let armed = false;
let armingTimer;

export const isPending = () => $("#shown")?.dataset.status === "pending";

/** Whether the reader's own action brought up the card. One that came up by itself takes no answering key. */
export const isSelected = () => Boolean(currentId) && !inbox.matches(".unselected");

/** Whether the card has been in sight for long enough to take an answer. */
export const isArmed = () => armed;

function lock() {
  clearTimeout(armingTimer);
  armed = false;
  const answers = $("#answers");
  if (!answers) return;
  typing.suspend(answers);
  answers.disabled = true;
}

/** Locks the card, and unlocks it once it has been in sight for a moment. */
function arm() {
  lock();
  armingTimer = setTimeout(() => {
    if (answering || document.hidden || $("#shown")?.dataset.id !== currentId) return;
    armed = true;
    if ($("#answers")) $("#answers").disabled = false;
    typing.resume();
  }, ARMING);
}

/** Starts a locked card's wait again, so that a run of clicks or keys that began too early never answers it. */
export function keepLocked() {
  if (!armed) arm();
}

async function load(id) {
  lock();
  const card = id && $("#shown", await fragment(`/approvals/${id}/card${query}`));
  if (id !== currentId) return;
  if ($("#shown")) typing.suspend($("#shown"));
  $("#shown")?.remove();
  $("#empty").hidden = Boolean(card);
  if (card) detail.prepend(card);
  detail.scrollTop = 0;
  arm();
}

function show(id, selected) {
  const isOnShow = id === currentId && id === $("#shown")?.dataset.id;
  currentId = id;
  inbox.classList.toggle("unselected", !selected);
  if (!isOnShow) load(id).catch(report);
  cards.dispatchEvent(new Event("changed"));
}

/** Shows a card because the reader asked for it. With no id, shows that nothing is waiting. */
export const select = (id) => show(id, true);

/** Shows a card that the reader did not ask for. */
export const offer = (id) => show(id, false);

/** Brings the card up to date, keeping what was typed into it. */
export const refresh = coalesced(50, async () => {
  const id = currentId;
  if (!id || answering) return;
  const card = $("#shown", await fragment(`/approvals/${id}/card${query}`));
  const old = $("#shown");
  if (id !== currentId || answering) return;
  if (old?.dataset.id !== id) return load(id);
  if (old.dataset.version === card.dataset.version) return;
  for (const input of old.querySelectorAll("footer input")) {
    const same = $(`input[name="${input.name}"]`, card);
    if (same) same.value = input.value;
  }
  typing.suspend(old);
  old.replaceWith(card);
  explainPrefix();
  arm();
});

export const refreshContext = coalesced(1000, async () => {
  const id = currentId;
  if (!id) return;
  const context = $("#context", await fragment(`/approvals/${id}/context`));
  // A ticked box stands for the requests that it named when it was ticked.
  if (id === $("#shown")?.dataset.id && !$("#context :checked")) $("#context").replaceWith(context);
});

function showMistake(form, message) {
  $("#mistake p", form).textContent = message;
  $("#mistake", form).hidden = false;
}

detail.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!armed) return;
  const { target: form, submitter } = event;
  const id = currentId;
  const body = new URLSearchParams(new FormData(form, submitter));
  const field = document.activeElement;
  answering = true;
  field.blur();
  lock();
  try {
    await request(form.action, { method: "POST", body });
    const denied = /^(deny|abort)/.test(submitter.value);
    // The next card is on show by the time this is read, so it names what was answered.
    toast(
      `${denied ? "Denied" : $("#votes", form) ? "Your approval is counted" : "Approved"}: ${form.dataset.subject}`,
    );
    const together = body.getAll("like").join(" ");
    if (id === currentId) cards.dispatchEvent(new CustomEvent("answered", { detail: together }));
  } catch (error) {
    if (error.status === 400) showMistake(form, error.message);
    else report(error);
    // Unless someone else answered first, the reader goes on where they were.
    if (id === currentId && error.status !== 409 && field.type === "text") typing.typeInto(id, field.name);
  }
  answering = false;
  arm();
  if (id === currentId) refresh();
});

detail.addEventListener("keydown", (event) => {
  const choice = event.target.dataset.enter;
  if (event.key === "Enter" && choice && !event.isComposing && !event.repeat) $(`button[value=${choice}]`)?.click();
});

// A click on the chosen option takes the choice back. A radio button is already checked when its click is dispatched.
const chosen = new WeakMap();
detail.addEventListener("click", ({ target }) => {
  if (target.type !== "radio") return;
  const question = target.closest("fieldset");
  if (chosen.get(question) === target) target.checked = false;
  chosen.set(question, target.checked ? target : undefined);
});

detail.addEventListener("pointerdown", ({ target }) => target.closest("footer") && keepLocked());

// A click on the card selects it, and so does moving into it with Tab.
for (const type of ["click", "focusin"]) {
  detail.addEventListener(
    type,
    ({ target }) => armed && target.closest("#shown") && !isSelected() && select(currentId),
  );
}

// Coming back to the page, the reader has yet to see what it shows now.
document.addEventListener("visibilitychange", () => !document.hidden && arm());
arm();

const explainPrefix = coalesced(120, async () => {
  const output = $("#covers");
  if (!$("#prefix")) return;
  try {
    const response = await request(`/approvals/${currentId}/covers?prefix=${encodeURIComponent($("#prefix").value)}`);
    output.value = await response.text();
    output.classList.remove("invalid");
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    output.value = error.message;
    output.classList.add("invalid");
  }
});

detail.addEventListener("input", ({ target }) => target.id === "prefix" && explainPrefix());

detail.addEventListener("click", async ({ target }) => {
  const button = target.closest("#preview");
  if (!button) return;
  button.disabled = true;
  button.textContent = "Rehearsing…";
  await request(`/v1/approvals/${currentId}/preview`, { method: "POST" }).catch(report);
  button.disabled = false;
  button.textContent = "Preview its changes";
  refresh();
});
