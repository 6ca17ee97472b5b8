// The socket that keeps a page current. It shows when it is lost, and mends itself.

import { $, request } from "./dom.js";

const SILENCE = 25_000;

/** Dispatches `snapshot` after every connection, then `approval` for each change. */
export const live = new EventTarget();

let socket;
let timer;
let failures = 0;

function later(work, milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(work, milliseconds);
}

export function connect() {
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
  }
  const url = new URL(`/live${$("#inbox")?.dataset.query ?? ""}`, location.href.replace(/^http/, "ws"));
  if ($("#inbox")) url.searchParams.set("inbox", "1");
  if ($("#session")) url.searchParams.set("follow", $("#session").dataset.id);
  socket = new WebSocket(url);
  later(lost, SILENCE);
  socket.onclose = lost;
  socket.onmessage = ({ data }) => {
    later(lost, SILENCE);
    failures = 0;
    $("#offline").hidden = true;
    document.body.dataset.live = "on";
    const update = JSON.parse(data);
    live.dispatchEvent(new CustomEvent(update.type, { detail: update }));
  };
}

function lost() {
  $("#offline").hidden = false;
  document.body.dataset.live = "off";
  // A refused socket does not say why. A page does, and `request` then goes to the sign-in page.
  if (failures > 0) request("/live/check").catch(() => {});
  later(connect, Math.min(250 * 2 ** failures++, 4000) * (0.5 + Math.random()));
}

addEventListener("online", connect);
addEventListener("pageshow", ({ persisted }) => persisted && connect());
