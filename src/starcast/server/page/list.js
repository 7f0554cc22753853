// The list: the visitor's, from the ratings on their shelf, or else a known user's.

import * as api from "./api.js";
import { card } from "./card.js";
import { $, blank, el, empty, fill, note } from "./dom.js";
import { model } from "./model.js";
import * as shape from "./shape.js";
import * as shelf from "./shelf.js";

const LENGTH = 12;
const MAX_HISTORY = 5000; // the API's
const ONE_COLUMN = matchMedia("(max-width: 52rem)"); // as in the style sheet

let user = null; // the known user on show
let listedFor; // the history that the visitor's list was made from, as JSON

export function setUp() {
  shape.setUp(refresh);
  $("update").onclick = () => {
    refresh();
    $("list-title").focus();
  };
  shelf.onChange(({ action, origin }) => {
    if (user !== null) return;
    // A new list would move what is being rated: a card, or on a phone the panel below the cards.
    const isInTheWay = origin === "list" || (origin === "mine" && ONE_COLUMN.matches);
    if (isInTheWay && action !== "clear") $("update").hidden = JSON.stringify(history()) === listedFor;
    else refresh();
  });
}

/** For a user's id, or null for the visitor. Nothing of the last list stays meanwhile. */
export function show(whose) {
  user = whose;
  shape.restore();
  empty($("list"));
  $("list-title").textContent = user === null ? "Your list" : `List for user ${user}`;
  refresh();
}

function history() {
  const rows = shelf.all().slice(0, MAX_HISTORY).reverse();
  return rows.map(({ item, rating }) => (model.levels.length ? { item, rating } : { item }));
}

function refresh() {
  const whose = user === null ? { history: history(), seen: false } : { user };
  const asked = { ...whose, ...shape.options(), n: LENGTH, details: true, track: false };
  listedFor = JSON.stringify(asked.history);
  $("update").hidden = true;
  fill($("list"), (signal) => request(asked, signal), (reply) => draw(asked, reply));
}

/** A history that the model refuses, such as one of items that it has lost, must not block the list. */
async function request(asked, signal) {
  try {
    return await api.post("recommend", asked, signal);
  } catch (error) {
    if (error.status !== 400 || !asked.history?.length) throw error;
    const reply = await api.post("recommend", { ...asked, history: [] }, signal);
    return { ...reply, notes: [error.message, ...reply.notes] };
  }
}

function draw(asked, { items, notes, personal, control }) {
  $("list-title").textContent = personal ? `For ${user === null ? "you" : `user ${user}`}` : everyones(asked.by);
  // The server picks by a score that holds back little-rated items. The order is that of what shows.
  const rows = asked.by === "rating" ? items.toSorted((a, b) => b.prediction - a.prediction) : items;
  const cards = rows.map((row, place) => card(row, place + 1, shape.chosenTags(), user === null));
  const warning = (text) => el("p", { className: "warning", role: "status" }, text);
  const isNewcomer = asked.history?.length === 0;
  return [
    !personal && (isNewcomer ? note(invitation()) : warning(whyNotPersonal(asked.by, control))),
    ...notes.map(warning),
    cards.length ? el("ol", { className: "cards" }, ...cards) : blank("Nothing is left that fits."),
  ];
}

function everyones(by) {
  if (by === "rating") return "Best rated";
  return model.orders.includes("rating") ? "Popular and well liked" : "Popular";
}

const invitation = () => `${model.kind === "pick" ? "Like" : "Rate"} a few ${model.noun}s, and this list becomes yours.`;

function whyNotPersonal(by, isControl) {
  if (isControl) return `User ${user} is in the control group, which gets the popular list.`;
  const what = by === "rating" ? "ratings" : model.levels.length ? "ratings or events" : "events";
  const cause = user === null ? `The model can use none of your ${model.noun}s` : `The model knows no ${what} of user ${user}`;
  return `${cause}, so this is the list that any newcomer gets.`;
}
