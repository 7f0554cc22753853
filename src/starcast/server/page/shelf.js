// The visitor's ratings, the newest first. They stay in the browser, and every tab shares them.
//
// No tab keeps a copy: each change reads the stored ratings, and touches only its own items.

import * as api from "./api.js";
import { model } from "./model.js";

const PROBES = 5; // ratings by which to tell whether another shelf is of this catalogue

const listeners = [];
const undoable = []; // each change's `origin`, and what its items had `before`
let unsaved = null; // the ratings, while the browser refuses to store them

// Other data served from the same address has other items, so each gets its own shelf.
const prefix = () => `ratings ${model.scale} `;
const key = () => prefix() + model.first_item;

export const all = () => unsaved ?? read(key());
export const isSaved = () => unsaved === null;
export const canUndo = () => undoable.length > 0;

/** A listener is told the `action`, the `rows` that it touched, and the panel of its `origin`. */
export const onChange = (listener) => listeners.push(listener);

/** A null rating removes the item. A corrected one keeps its place. */
export function rate({ item, title }, rating, origin) {
  const rows = all();
  const place = rows.findIndex((row) => row.item === item);
  if ((rows[place]?.rating ?? null) === rating) return;
  const row = { item, title, rating };
  undoable.push({ origin, before: [{ row: rows[place] ?? { ...row, rating: null }, place }] });
  write(withRow(rows, row, 0));
  tell({ action: rating === null ? "remove" : "rate", rows: [row], origin });
}

export function clear(origin) {
  const rows = all();
  undoable.push({ origin, before: rows.map((row, place) => ({ row, place })) });
  write([]);
  tell({ action: "clear", rows, origin });
}

/** Takes back the last change, or the last one to just this item. */
export function undo(item) {
  const last = undoable.findLastIndex(({ before }) => item === undefined || before[0]?.row.item === item);
  if (last < 0) return;
  const [{ origin, before }] = undoable.splice(last, 1);
  write(before.reduce((rows, { row, place }) => withRow(rows, row, place), all()));
  tell({ action: "undo", rows: before.map(({ row }) => row), origin });
}

export async function open() {
  await gather().catch(() => {}); // the next visit tries again
  addEventListener("storage", (event) => [key(), null].includes(event.key) && changedElsewhere());
  addEventListener("pageshow", (event) => event.persisted && changedElsewhere());
}

function changedElsewhere() {
  undoable.length = 0; // or an undo could bring back what was cleared there
  tell({ action: "sync", rows: [] });
}

/** A catalogue's first item may change, and with it the key. Its earlier shelves then move here. */
async function gather() {
  for (const other of Object.keys(localStorage)) {
    if (other === key() || !other.startsWith(prefix())) continue;
    const probes = read(other).slice(0, PROBES);
    const known = (await Promise.all(probes.map(isInCatalogue))).filter(Boolean);
    if (2 * known.length <= probes.length) continue;
    const own = all();
    write([...own, ...read(other).filter((row) => !own.some(({ item }) => item === row.item))]);
    if (isSaved()) localStorage.removeItem(other);
  }
}

async function isInCatalogue({ item, title }) {
  const { items } = await api.get("items", { q: item.slice(0, 200) });
  return items.some((found) => found.item === item && (found.title ?? null) === (title ?? null));
}

/** With the row in place of its item's, or else at `place`. */
function withRow(rows, row, place) {
  const own = rows.findIndex(({ item }) => item === row.item);
  const kept = row.rating === null ? [] : [row];
  return own < 0 ? rows.toSpliced(place, 0, ...kept) : rows.toSpliced(own, 1, ...kept);
}

function read(name) {
  try {
    return JSON.parse(localStorage.getItem(name) ?? "[]").filter((row) => typeof row?.item === "string");
  } catch {
    return [];
  }
}

function write(rows) {
  try {
    localStorage.setItem(key(), JSON.stringify(rows));
    unsaved = null;
  } catch {
    unsaved = rows;
  }
}

function tell(change) {
  for (const listener of listeners) listener(change);
}
