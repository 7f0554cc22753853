// A visitor's ratings stay in their browser, and go to the server only as a history.

import * as api from "./api.js";
import { because, capitalised, choicesOf, el, empty, fill, forecast, heading, nameOf, stars } from "./parts.js";

const $ = (id) => document.getElementById(id);
const LENGTH = 12;
const MOST_SHOWN = 100; // of a known user's ratings

let model, choices, shelf;
let mine = []; // the newest first
let viewed = null; // a known user, in place of the visitor

const givenTo = (row) => mine.find((each) => each.item === row.item)?.rating;
const hasStars = () => model.levels.length > 0;
const history = () => (hasStars() ? mine.map(({ item, rating }) => ({ item, rating })) : mine.map(({ item }) => ({ item })).reverse());
const starsFor = (row) => stars(row, choices, givenTo(row), rate);
const rows = (items, draw) => el("ul", { className: "rows" }, ...items.map((row) => el("li", {}, heading(row), ...draw(row))));

function rate({ item, title }, rating) {
  const others = mine.filter((each) => each.item !== item);
  keep(rating === null ? others : [{ item, title, rating }, ...others]);
  $("status").textContent = `${nameOf({ item, title }).name}: ${rating === null ? "removed" : hasStars() ? `rated ${rating}` : "added"}.`;
}

function keep(ratings) {
  localStorage.setItem(shelf, JSON.stringify((mine = ratings)));
  viewed = null;
  showAll();
  if ($("similar").open) $("similar").refresh();
}

function showAll() {
  $("finder").hidden = $("back").hidden = false;
  (viewed === null ? $("back") : $("finder")).hidden = true;
  $("clear").hidden = viewed !== null || !mine.length;
  if (viewed === null) $("user").value = "";
  showFound();
  showRated();
  showList();
}

function showFound() {
  const q = $("search").value.trim();
  fill($("found"), () => api.get("items", { q, n: 5 }), ({ items }) =>
    items.length ? rows(items, (row) => [starsFor(row)]) : empty(`No title is like “${q}”.`));
}

function showRated() {
  $("rated-title").textContent = viewed === null ? (hasStars() ? "Your ratings" : "Your items") : `Ratings by ${viewed}`;
  if (viewed !== null) {
    return fill($("rated"), () => api.get("ratings", { user: viewed }), ({ ratings }) => {
      if (!ratings.length) return empty(hasStars() ? "Nobody with this id has rated anything." : "This model holds events, and no ratings.");
      const shown = rows(ratings.slice(0, MOST_SHOWN), (row) => [el("span", { className: "given" }, row.rating)]);
      return el("div", {}, shown, ratings.length > MOST_SHOWN && empty(`And ${ratings.length - MOST_SHOWN} more.`));
    });
  }
  const remover = (row) => el("button", {
    className: "quiet remove", title: "Remove", ariaLabel: `Remove ${nameOf(row).name}`, onclick: () => rate(row, null),
  }, "×");
  return fill($("rated"), () => mine, () =>
    mine.length ? rows(mine, (row) => [starsFor(row), remover(row)]) : empty("None yet. They stay in this browser."));
}

function showList() {
  const isBlank = viewed === null && !mine.length;
  $("list-title").textContent = isBlank ? (hasStars() ? "Popular and well liked" : "Popular") : viewed === null ? "For you" : `For ${viewed}`;
  $("list-note").textContent = isBlank ? `${hasStars() ? "Rate" : "Add"} a few titles, and this list becomes yours.` : "";
  const asked = {
    n: LENGTH,
    details: true,
    by: $("by").value,
    variety: $("variety").checked ? 0.6 : 0,
    where: [...$("facets").children].filter((each) => each.value).map((each) => `${each.name}=${each.value}`),
    ...(viewed === null ? { history: history() } : { user: viewed }),
  };
  fill($("list"), () => api.post("recommend", asked), ({ items }) =>
    items.length ? el("ol", { className: "cards" }, ...items.map(card)) : empty("Nothing is left that fits these filters."));
}

function card(row) {
  const [low, high] = model.scale;
  const like = el("button", { className: "quiet", ariaLabel: `Similar to ${nameOf(row).name}`, onclick: () => showSimilar(row) }, "Similar");
  return el("li", { className: "card" },
    el("div", { className: "row" }, el("span", { className: "rank" }, row.rank), heading(row, "h3"), forecast(row, model.scale)),
    because(row.because, low + 0.75 * (high - low), viewed === null ? "you" : "they"),
    el("div", { className: "row actions" }, viewed === null && starsFor(row), like));
}

function showSimilar(source) {
  $("similar-title").textContent = `Like ${nameOf(source).name}`;
  $("alike").replaceChildren();
  $("similar").refresh = () => fill($("alike"), () => api.get("similar", { item: source.item, n: 8 }), ({ items }) =>
    items.length ? rows(items, (row) => [viewed === null && starsFor(row)]) : empty("Nothing is like it yet."));
  $("similar").refresh();
  $("similar").showModal();
}

function askForToken(fault) {
  $("main").hidden = true;
  $("gate").hidden = false;
  $("gate-fault").textContent = fault;
  $("token").focus();
}

async function start() {
  if (!api.hasToken()) return askForToken("");
  try {
    model = await api.get("model");
  } catch (error) {
    return askForToken(error.status === 401 ? "That is not this server's token." : error.message);
  }
  choices = choicesOf(model);
  // Other data served from the same address has other items, so each gets its own shelf.
  shelf = `ratings ${model.scale} ${model.first_item}`;
  mine = JSON.parse(localStorage.getItem(shelf) ?? "[]");
  $("facets").replaceChildren(...Object.entries(model.facets).slice(0, 3).map(([name, tags]) =>
    el("select", { name, ariaLabel: name },
      el("option", { value: "" }, `${capitalised(name.replaceAll("_", " "))}: all`),
      ...tags.toSorted().map((tag) => el("option", { value: tag }, capitalised(tag))))));
  $("by").hidden = !hasStars();
  if (!hasStars()) $("finder-title").textContent = "Add what you know";
  $("gate").hidden = true;
  $("main").hidden = false;
  $("whose").hidden = model.public;
  showAll();
}

function onSubmit(form, act) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

let typing;
$("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showFound, 120);
};
$("shape").onchange = showList;
$("clear").onclick = () => confirm("Remove all your ratings?") && (keep([]), $("rated-title").focus());
$("back").onclick = () => (keep(mine), $("search").focus());
$("similar").onclick = ({ target, clientX, clientY }) => {
  const box = target.getBoundingClientRect();
  const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target === $("similar") && isOutside) target.close();
};
onSubmit("whose", () => ((viewed = $("user").value.trim() || null), showAll()));
onSubmit("gate", () => (api.keepToken($("token").value), start()));
onhashchange = () => api.takeTokenFromLink() && start();
api.takeTokenFromLink();
start();
