// The dialog of the items that are most like one.

import * as api from "./api.js";
import { $, el, empty, fill, note } from "./dom.js";
import { rater } from "./rater.js";
import { heading, nameOf } from "./titles.js";

const LENGTH = 8;

export function similarButton(source, canRate) {
  const button = el("button", { className: "quiet", ariaLabel: `Similar to ${nameOf(source).name}` }, "Similar");
  button.onclick = () => {
    show(source, canRate);
    $("similar").onclose = () => (button.isConnected ? button : $("list-title")).focus();
  };
  return button;
}

function show(source, canRate) {
  $("similar-title").textContent = `Similar to ${nameOf(source).name}`;
  const line = (row) => el("li", {}, heading(row), canRate && rater(row, "list"));
  empty($("alike"));
  fill($("alike"), (signal) => api.get("similar", { item: source.item, n: LENGTH }, signal), ({ items }) =>
    items.length ? el("ul", { className: "rows" }, ...items.map(line)) : note("Nothing is like it yet."));
  $("similar").showModal();
}

$("similar").onclick = ({ target, clientX, clientY }) => {
  const box = target.getBoundingClientRect();
  const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target === $("similar") && isOutside) target.close();
};
