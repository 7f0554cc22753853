// "Your ratings", and the bar that counts them, tells of the last change and undoes it.

import { $, count, el } from "./dom.js";
import { model, said } from "./model.js";
import { rater } from "./rater.js";
import * as shelf from "./shelf.js";
import { heading, nameOf } from "./titles.js";

const ORIGIN = "mine";
const lines = new Map(); // each item's row
const noun = () => (model.kind === "pick" ? "like" : "rating");

export function setUp() {
  $("rated-title").textContent = `Your ${noun()}s`;
  $("clear").onclick = () => {
    if (!confirm(`Remove all your ${noun()}s?`)) return;
    shelf.clear(ORIGIN);
    $("rated-title").focus();
  };
  $("undo").onclick = () => {
    shelf.undo();
    if (!shelf.canUndo()) $("list-title").focus({ preventScroll: true });
  };
  shelf.onChange((change) => {
    show(change);
    $("status").textContent = told(change);
  });
  show({});
}

/** Rows never move. One that is removed here stays, struck out, until the page is next opened. */
function show({ action }) {
  const rows = shelf.all();
  const rated = new Set(rows.map(({ item }) => item));
  for (const [item, line] of lines) {
    if (rated.has(item)) line.classList.remove("removed");
    else if (!line.classList.contains("removed") || ["clear", "sync"].includes(action)) {
      line.remove();
      lines.delete(item);
    }
  }
  let previous = null;
  for (const row of rows) {
    if (!lines.has(row.item)) {
      lines.set(row.item, lineFor(row));
      $("rated").insertBefore(lines.get(row.item), previous ? previous.nextSibling : $("rated").firstChild);
    }
    previous = lines.get(row.item);
  }
  $("none-rated").hidden = lines.size > 0;
  $("clear").hidden = $("count").hidden = !rows.length;
  $("count").textContent = count(rows.length, noun());
  $("unsaved").hidden = shelf.isSaved();
  $("undo").hidden = !shelf.canUndo();
}

function lineFor(row) {
  const { name } = nameOf(row);
  const remove = el("button", { className: "quiet remove", title: "Remove", ariaLabel: `Remove ${name}` }, "×");
  const restore = el("button", { className: "quiet restore", ariaLabel: `Undo removing ${name}` }, "Undo");
  const slot = el("div", { className: "slot" }, model.kind !== "pick" && rater(row, ORIGIN), restore);
  const line = el("li", {}, heading(row), el("div", { className: "row" }, slot, remove));
  remove.onclick = () => {
    line.classList.add("removed");
    shelf.rate(row, null, ORIGIN);
    restore.focus({ preventScroll: true });
  };
  restore.onclick = () => {
    shelf.undo(row.item);
    remove.focus({ preventScroll: true });
  };
  return line;
}

function told({ action, rows }) {
  if (action === "sync") return "";
  if (action === "clear") return `Removed ${count(rows.length, noun())}.`;
  if (rows.length !== 1) return `Restored ${count(rows.length, noun())}.`;
  const [{ rating }] = rows;
  const state = rating === null ? "removed" : said(rating);
  const unsaved = shelf.isSaved() ? "" : " It could not be stored.";
  return `${action === "undo" ? "Undone. " : ""}${nameOf(rows[0]).name}: ${state}.${unsaved}`;
}
