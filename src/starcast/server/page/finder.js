// The search box, and its results.

import * as api from "./api.js";
import { $, count, el, fill, focusOn, note, number } from "./dom.js";
import { model } from "./model.js";
import { rater } from "./rater.js";
import { heading } from "./titles.js";

const FIRST = 5;
const MORE = 20;
const MAX_N = 1000; // the API's
const TYPING_PAUSE = 120; // milliseconds

export function setUp() {
  if (model.kind === "pick") $("finder-title").textContent = "Pick what you like";
  $("search").placeholder = model.titles ? "Search by title or id" : "Search by id";
  let pause;
  $("search").oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(show, TYPING_PAUSE);
  };
  show();
}

async function show(n = FIRST) {
  const q = $("search").value.trim();
  const request = (signal) => api.get("items", { q, n }, signal).catch((error) => {
    if (!signal.aborted) $("found-note").textContent = "";
    throw error;
  });
  await fill($("found"), request, ({ items, total }) => {
    const [matches, guesses] = [false, true].map((guess) => items.filter((row) => row.guess === guess));
    $("found-note").textContent = summary(q, matches, guesses, total);
    return [
      matches.length > 0 && rows(matches),
      guesses.length > 0 && [el("h3", { className: "note guessing" }, matches.length ? "Or did you mean" : "Did you mean"), rows(guesses)],
      total > n && (n < MAX_N ? more(n, total) : note("Type more to narrow them down.")),
    ].flat();
  });
}

function summary(q, matches, guesses, total) {
  if (!q) return "The most popular";
  if (!matches.length) return `No such ${model.noun}: “${q}”`;
  const isCut = !guesses.length && total > matches.length;
  return isCut ? `The first ${number(matches.length)} of ${count(total, "result")}` : `${count(matches.length, model.noun)} found`;
}

const rows = (items) => el("ul", { className: "rows" }, ...items.map((row) => el("li", {}, heading(row), rater(row, "finder"))));

function more(n, total) {
  const onclick = async () => {
    await show(Math.min(n + MORE, MAX_N));
    const next = $("found").querySelectorAll("li")[n];
    if (next) focusOn(next);
  };
  return el("button", { className: "quiet more", onclick }, `Show ${Math.min(MORE, total - n)} more`);
}
