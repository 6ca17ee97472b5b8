// Moves about in a diff, and loads the files of a large one as the reader comes to them.

import { $, $$, isShortcut, parse } from "./dom.js";

/** A link to one file's lines, which gives way to those lines. If they cannot be loaded, the link stays. */
class DiffLines extends HTMLElement {
  connectedCallback() {
    inSight.observe(this);
  }

  disconnectedCallback() {
    inSight.unobserve(this);
  }

  async load() {
    inSight.unobserve(this);
    const response = await fetch($("a", this).href);
    const lines = response.ok ? $$(".diff > :not(summary)", parse(await response.text())) : [];
    if (lines.length) this.replaceWith(...lines);
  }
}

const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && target.closest("details").open) target.load().catch(console.warn);
  }
});

customElements.define("diff-lines", DiffLines);

function goTo(file) {
  file.open = true;
  $("summary", file).focus({ preventScroll: true });
  file.scrollIntoView();
}

// A file in the list leads to its diff, and leaves the address alone, which may name a card.
addEventListener("click", (event) => {
  const link = event.target.closest(".diff-list a");
  if (!link) return;
  event.preventDefault();
  goTo($(link.hash, link.closest(".diff-list").parentElement));
});

/** The file after or before the one that the reader is at: the focused one if that is in sight, or else the topmost. */
function neighbour(step) {
  const files = $$(".diff").filter((file) => file.checkVisibility());
  const top = files[0]?.closest("#detail, main").getBoundingClientRect().top;
  const box = (file) => file.getBoundingClientRect();
  const isInSight = (file) => box(file).bottom > top + 1 && box(file).top < innerHeight;
  const focused = files.findIndex((file) => file.contains(document.activeElement) && isInSight(file));
  if (focused >= 0) return files[focused + step];
  return step > 0 ? files.find((file) => box(file).top > top + 1) : files.findLast((file) => box(file).top < top - 1);
}

/** The keys of a diff, each with what it leads to. */
export const DIFF_KEYS = { "]": () => neighbour(1), "[": () => neighbour(-1), f: () => $(".diff-list") };

addEventListener("keydown", (event) => {
  const target = isShortcut(event) && !event.defaultPrevented && DIFF_KEYS[event.key]?.();
  if (target) goTo(target);
});
