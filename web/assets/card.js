// The card on show. Only its reader replaces it, and a card that has just appeared takes no answer.

import { $, coalesced, fragment, Refused, report, request, toast } from "./dom.js";
import * as typing from "./typing.js";

/** Longer than a double click, and than the time to hold back a key that was meant for the card before. */
const ARMING = 500;

const detail = $("#detail");
const query = $("#inbox").dataset.query;

/** Dispatches `answered` when this reader has answered the card. Its detail holds the ids answered with it. */
export const cards = new EventTarget();

/** The approval that is on show or on its way. */
export let currentId = $("#shown")?.dataset.id;
export let answering = false;

export const isPending = () => $("#shown")?.dataset.status === "pending";

function lock(locked) {
  if ($("#answers")) $("#answers").disabled = locked;
  if (!locked) typing.resume();
}

function arm(card) {
  lock(true);
  setTimeout(() => card.isConnected && card.dataset.id === currentId && !answering && lock(false), ARMING);
}

/** With no id, shows that nothing is waiting. */
export async function show(id) {
  currentId = id;
  lock(true);
  const card = id && $("#shown", await fragment(`/approvals/${id}/card${query}`));
  if (id !== currentId) return;
  $("#shown")?.remove();
  $("#empty").hidden = Boolean(card);
  if (!card) return;
  detail.prepend(card);
  detail.scrollTop = 0;
  arm(card);
}

/** Brings the card up to date, keeping what was typed into it. */
export const refresh = coalesced(50, async () => {
  const id = currentId;
  if (!id || answering) return;
  const card = $("#shown", await fragment(`/approvals/${id}/card${query}`));
  const old = $("#shown");
  if (id !== currentId || answering) return;
  if (old?.dataset.id !== id) return show(id);
  if (old.dataset.version === card.dataset.version) return;
  for (const input of old.querySelectorAll("footer input")) {
    const same = $(`input[name="${input.name}"]`, card);
    if (same) same.value = input.value;
  }
  if (old.contains(document.activeElement)) typing.suspend();
  old.replaceWith(card);
  explainPrefix();
  arm(card);
});

export const refreshContext = coalesced(1000, async () => {
  const id = currentId;
  if (!id) return;
  const context = $("#context", await fragment(`/approvals/${id}/context`));
  // A ticked box stands for the requests that it named when it was ticked.
  if (id === $("#shown")?.dataset.id && !$("#context :checked")) $("#context").replaceWith(context);
});

detail.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  const id = currentId;
  const body = new URLSearchParams(new FormData(form, submitter));
  answering = true;
  typing.suspend();
  lock(true);
  try {
    await request(form.action, { method: "POST", body });
    const denied = /^(deny|abort)/.test(submitter.value);
    toast(denied ? "Denied" : $("#votes") ? "Your approval is counted" : "Approved");
    answering = false;
    typing.forget();
    const together = body.getAll("like").join(" ");
    if (id === currentId) cards.dispatchEvent(new CustomEvent("answered", { detail: together }));
    else lock(false);
  } catch (error) {
    answering = false;
    report(error);
    lock(false);
    refresh();
  }
});

detail.addEventListener("keydown", (event) => {
  const choice = event.target.dataset.enter;
  if (event.key === "Enter" && choice && !event.isComposing) $(`button[value=${choice}]`)?.click();
});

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
