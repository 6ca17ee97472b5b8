// What every page does: the count, notifications, relative times and keys.

import "./diff.js";
import { $, $$, coalesced, isShortcut, isTextField, keyed, toast } from "./dom.js";
import { connect, live } from "./live.js";
import { refreshParts } from "./parts.js";

const title = document.title.replace(/^\(\d+\) /, "");
const notifications = new Map();
let pending;

function showCount() {
  document.title = pending.size ? `(${pending.size}) ${title}` : title;
  $("#count").textContent = pending.size;
  $("#count").hidden = !pending.size;
}

const notifying = () => window.Notification?.permission === "granted" && localStorage.notify === "on";

function notify({ id, title, body }) {
  if (!notifying() || document.hasFocus()) return;
  // The tag makes one notification of those that several tabs show.
  const notification = new Notification(title, { body, tag: id });
  notification.onclick = () => {
    window.focus();
    location.assign(`/approvals/${id}`);
  };
  notifications.set(id, notification);
}

live.addEventListener("snapshot", ({ detail }) => {
  pending = new Set(detail.pending);
  showCount();
});

live.addEventListener("approval", ({ detail }) => {
  const fresh = detail.pending && !pending.has(detail.id);
  if (detail.pending) {
    pending.add(detail.id);
  } else {
    pending.delete(detail.id);
    notifications.get(detail.id)?.close();
    notifications.delete(detail.id);
  }
  showCount();
  if (fresh) notify(detail);
});

function showBell() {
  const label = notifying() ? "Notifications on" : "Notify me";
  $("#notify").hidden = !("Notification" in window && isSecureContext);
  $("#notify").ariaLabel = $("#notify span").textContent = label;
}

$("#notify").onclick = async () => {
  localStorage.notify = notifying() ? "off" : "on";
  if ((await Notification.requestPermission()) === "denied") toast("This browser blocks the site's notifications.");
  showBell();
};

function showTimes() {
  for (const time of $$("time[data-relative]")) {
    const seconds = (Date.now() - Date.parse(time.dateTime)) / 1000;
    const [unit, size] = Object.entries({ d: 86400, h: 3600, m: 60 }).find(([, s]) => Math.abs(seconds) >= s) ?? [];
    const amount = Math.floor(Math.abs(seconds) / size) + unit;
    time.textContent = unit ? (seconds > 0 ? `${amount} ago` : `in ${amount}`) : "now";
  }
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && isTextField(event.target)) event.target.blur();
  const target = isShortcut(event) && !event.defaultPrevented && keyed(event.key.toLowerCase());
  // A card's keys have rules of their own, in keys.js.
  if (!target || target.closest("#inbox")) return;
  event.preventDefault();
  if (isTextField(target)) target.focus();
  else if (!event.repeat) target.click();
});

// The second click of a double click presses nothing, since the first may have put another button under the pointer.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && (button?.type === "submit" || button?.popoverTargetElement)) event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  const source = $(target.dataset.copy);
  getSelection().selectAllChildren(source);
  await navigator.clipboard.writeText(source.textContent);
  toast("Copied");
});

$("#show-keys").onclick = () => $("#keys").showModal();
// What is saved is what was tried.
$("#rule")?.addEventListener("input", () => $("#trial")?.remove());

// A page that answers a form takes an address that only shows, so that reloading it sends nothing again.
if ($("[data-address]")) history.replaceState(null, "", $("[data-address]").dataset.address);

if ($("#listed")) {
  const refresh = coalesced(1000, async () => document.hidden || refreshParts());
  live.addEventListener("approval", refresh);
  setInterval(refresh, 3000);
}

showBell();
setInterval(showTimes, 15_000);
if ($("#inbox")) await import("./inbox.js");
if ($("#session")) await import("./session.js");
connect();
