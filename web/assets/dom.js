// Small helpers for the page and the server. Markup comes only from the server's templates.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

export const isTextField = (element) => element.matches("select, textarea, input:not([type=checkbox], [type=radio])");

/** Whether a key press is the page's to interpret, and not a field's, a dialog's or the browser's. */
export const isShortcut = (event) =>
  !(isTextField(event.target) || event.ctrlKey || event.metaKey || event.altKey || $("dialog[open], :popover-open"));

/** The visible element that names a key. A key acts through it, so it can do nothing that the page does not offer. */
export const keyed = (key) =>
  $$("[data-key]").find((element) => element.dataset.key === key && element.checkVisibility());

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Resolves to the response. A form that the server accepts answers with a redirect, which is not followed. */
export async function request(url, options = {}) {
  const headers = { "x-csrf-token": $("meta[name=csrf]").content, ...options.headers };
  const response = await fetch(url, { ...options, headers, redirect: "manual" });
  const redirected = response.type === "opaqueredirect";
  if (response.status === 401 || (redirected && !options.method)) location.reload();
  else if (response.ok || redirected) return response;
  const body = await response.text();
  const type = response.headers.get("content-type") ?? "";
  if (type.includes("json")) throw new Refused(response.status, JSON.parse(body).detail);
  const message = type.includes("html") ? ($("#problem", parse(body))?.textContent ?? response.statusText) : body;
  throw new Refused(response.status, message);
}

export async function fragment(url) {
  return parse(await (await request(url)).text());
}

let toastTimer;

export function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 3000 + 50 * message.length);
}

export function report(error) {
  toast(error instanceof Refused ? error.message : "The server cannot be reached. Try again.");
}

/** Runs `work` one at a time and at most once per `pause`, and once more if it was asked for meanwhile. */
export function coalesced(pause, work) {
  let busy = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = false;
      // A lost connection is shown by the socket, whose return asks again.
      await work().catch(console.warn);
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    busy = false;
  };
}
