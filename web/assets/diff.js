// Loads the files of a large diff one by one, as the reader comes to them.

import { $, parse } from "./dom.js";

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
    const lines = response.ok && $(".diff table", parse(await response.text()));
    if (lines) this.replaceWith(lines);
  }
}

const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && target.closest("details").open) target.load().catch(console.warn);
  }
});

customElements.define("diff-lines", DiffLines);

// A file in the list leads to its diff, and leaves the address alone, which may name a card.
addEventListener("click", (event) => {
  const link = event.target.closest(".diff-list a");
  if (!link) return;
  event.preventDefault();
  const file = $(link.hash);
  file.open = true;
  $("summary", file).focus({ preventScroll: true });
  file.scrollIntoView();
});
