// A session's page: its timeline and panels follow the log, and running commands show their output.

import { $, $$, coalesced, fragment, report } from "./dom.js";
import { live } from "./live.js";
import { refreshParts, update } from "./parts.js";

const timeline = $("#timeline");
const workspaceUrl = $("#workspace a")?.href;

async function expand(details) {
  const link = $(":scope > .stack:not(.whole-call) > a", details);
  if (link) link.parentElement.replaceWith($(".whole-call", await fragment(link.href)));
}

function updateTimeline(fresh) {
  const wanted = [...fresh.children].map((entry) => {
    const old = entry.id && $(`#${entry.id}`, timeline);
    if (!old || !(entry.matches(".entry") || entry.id.startsWith("event-"))) return entry;
    if (old.dataset.status === entry.dataset.status) return old;
    // Output that was on show stays on show when its call ends.
    if ($("details[open], .stream:not(:empty)", old)) $("details", entry).open = true;
    return entry;
  });
  for (const entry of [...timeline.children]) if (!wanted.includes(entry)) entry.remove();
  wanted.forEach((entry, index) => {
    if (timeline.children[index] !== entry) timeline.insertBefore(entry, timeline.children[index] ?? null);
  });
  for (const details of $$(".call[open]", timeline)) expand(details).catch(report);
}

const refresh = coalesced(300, async () => {
  // A call that is being read stays when newer ones push it off the page.
  const url = new URL(location);
  for (const { id } of $$(".entry:has(.call[open])", timeline))
    url.searchParams.append("open", id.replace("call-", ""));
  updateTimeline($("#timeline", await refreshParts(url)));
  refreshOutput();
});

// Apart from the rest, since these two wait for the session's worker.
const refreshWorkspace = coalesced(2000, async () => {
  if (workspaceUrl) update($("#workspace"), $("#workspace", await fragment(workspaceUrl)));
});

/** Whether its reader has scrolled back or selected something. A terminal is laid out from its end, which is zero. */
const isBeingRead = (stream) =>
  $$(".terminal", stream).some(({ scrollTop }) => scrollTop < -8) ||
  (!getSelection().isCollapsed && stream.contains(getSelection().anchorNode));

const refreshOutput = coalesced(400, async () => {
  for (const stream of $$(".stream", timeline)) {
    const outputs = await fragment(stream.dataset.source);
    if (outputs.textContent !== stream.textContent && !isBeingRead(stream)) stream.replaceChildren(outputs);
  }
});

live.addEventListener("session", () => {
  refresh();
  refreshWorkspace();
});

timeline.addEventListener("toggle", ({ target }) => target.matches(".call[open]") && expand(target).catch(report), {
  capture: true,
});

// The log has only the start of a long output.
setInterval(() => document.hidden || refreshOutput(), 1000);

// Nor has it a process that ends by itself, or a sub-agent's work. And an update waits while a question is open.
setInterval(() => {
  if (document.hidden) return;
  if ($("#processes li")) refreshWorkspace();
  if ($("#children li, #grants li, #task")) refresh();
}, 5000);
