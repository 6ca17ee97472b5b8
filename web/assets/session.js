// A session's page: its timeline and panels follow the log, and running commands show their output.

import { $, $$, coalesced, fragment, report } from "./dom.js";
import { live } from "./live.js";

const MOST_CHUNKS = 400;
const MOST_CALLS = 100;

const timeline = $("#timeline");
const workspaceUrl = $("#workspace a").href;

/** The latest output of each recent call, as the server's HTML. */
const output = new Map();

function showOutput(entry) {
  const stream = $(".stream", entry);
  if (!stream) return;
  const following = stream.scrollHeight - stream.scrollTop - stream.clientHeight < 24;
  stream.innerHTML = output.get(entry.dataset.call)?.join("") ?? "";
  if (following) stream.scrollTop = stream.scrollHeight;
}

async function expand(details) {
  const link = $("a[href*='/call?']", details);
  if (link) link.parentElement.replaceWith($(".whole-call", await fragment(link.href)));
}

/** Leaves alone what has not changed, so that its focus, selection and scrolling survive. */
function update(old, fresh) {
  if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
}

function updateTimeline(fresh) {
  const wanted = [...fresh.children].map((entry) => {
    const old = entry.id && $(`#${entry.id}`);
    if (old && old.dataset.status === entry.dataset.status) return old;
    // Output that was on show stays on show when its call ends.
    if (old && $("details[open], .stream:not(:empty)", old)) $("details", entry).open = true;
    return entry;
  });
  for (const entry of [...timeline.children]) if (!wanted.includes(entry)) entry.remove();
  wanted.forEach((entry, index) => {
    if (timeline.children[index] !== entry) timeline.insertBefore(entry, timeline.children[index] ?? null);
    showOutput(entry);
  });
  for (const details of $$("details[open]", timeline)) expand(details).catch(report);
}

const refresh = coalesced(300, async () => {
  const page = await fragment(location.href);
  for (const part of $$("[data-part]", page)) update($(`#${part.id}`), part);
  updateTimeline($("#timeline", page));
});

// Apart from the rest, since it waits for the session's worker.
const refreshWorkspace = coalesced(2000, async () => {
  update($("#workspace"), $("#workspace", await fragment(workspaceUrl)));
});

live.addEventListener("snapshot", () => output.clear());

live.addEventListener("session", ({ detail }) => {
  for (const [call, html] of detail.output) output.set(call, [...(output.get(call) ?? []), html].slice(-MOST_CHUNKS));
  for (const call of [...output.keys()].slice(0, -MOST_CALLS)) output.delete(call);
  $$(".entry", timeline).forEach(showOutput);
  if (!detail.changed) return;
  refresh();
  refreshWorkspace();
});

timeline.addEventListener("toggle", ({ target }) => target.open && expand(target).catch(report), { capture: true });

// A process that ends by itself, and a child agent's work, are not in this session's log.
setInterval(() => {
  if (document.hidden) return;
  if ($("#processes li")) refreshWorkspace();
  if ($("#children li")) refresh();
}, 5000);
