// Keeps the parts of a page current, by fetching the page again.

import { $, $$, fragment } from "./dom.js";

/** Leaves alone what has not changed and what is asking its reader, and keeps what was unfolded and where the focus is. */
export function update(old, fresh) {
  if (!old || !fresh || $(":popover-open", old)) return;
  const folds = $$("details", fresh);
  for (const [index, details] of $$("details", old).entries()) folds[index]?.toggleAttribute("open", details.open);
  if (old.isEqualNode(fresh)) return;
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  if (!focused) return;
  const same = $$(focused.localName, fresh).find((element) => element.isEqualNode(focused));
  same?.focus({ preventScroll: true });
}

/** Updates each element that has `data-part`, and resolves to the whole new page. */
export async function refreshParts(url = location.href) {
  const page = await fragment(url);
  for (const part of $$("[data-part]", page)) update($(`#${part.id}`), part);
  return page;
}
