// What every page does: the count, notifications, relative times and keys.

import "./diff.js";
import { $, $$, isShortcut, isTextField, keyed, toast } from "./dom.js";
import { connect, live } from "./live.js";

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

// The second click of a double click submits nothing, since the first may have put another button under the pointer.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.type === "submit") event.preventDefault();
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

showBell();
setInterval(showTimes, 15_000);
if ($("#inbox")) await import("./inbox.js");
if ($("#session")) await import("./session.js");
connect();
