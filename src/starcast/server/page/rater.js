// The control that rates an item: stars, half stars, numbers, thumbs, or one button to like it.

import { el } from "./dom.js";
import { hasStars, model, said, short } from "./model.js";
import * as shelf from "./shelf.js";
import { nameOf } from "./titles.js";

const THUMBS = ["Dislike", "Like"];

/** One tab stop: arrows preview a rating, and Enter or Space gives it. */
export function rater(row, origin) {
  const { kind, choices } = model;
  const buttons = choices.map((value, place) => {
    const button = el("button", { type: "button", value, className: Number.isInteger(value) ? "" : "half" });
    if (kind === "pick") button.append("Like");
    else button.title = button.ariaLabel = kind === "thumbs" ? THUMBS[place] : said(value);
    if (kind === "numbers") button.append(short(value));
    button.onclick = () => shelf.rate(row, kind === "pick" && button.ariaPressed === "true" ? null : value, origin);
    return button;
  });
  const group = el("div", { role: "group", ariaLabel: `Rate ${nameOf(row).name}` }, ...buttons);
  group.className = `rater ${kind} ${choices.length > 5 ? "wide" : ""}`;
  group.dataset.item = row.item;
  group.onkeydown = (event) => {
    const place = buttons.indexOf(event.target);
    const next = buttons[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: buttons.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    setTabStop(group, next);
    next.focus();
  };
  paint(group, row.rating ?? givenRatings().get(row.item)); // a row from the shelf has its own
  return group;
}

const givenRatings = () => new Map(shelf.all().map(({ item, rating }) => [item, rating]));

function paint(group, given) {
  const buttons = [...group.children];
  for (const button of buttons) {
    button.ariaPressed = String(+button.value === given);
    button.classList.toggle("lit", hasStars() ? +button.value <= given : +button.value === given);
  }
  if (!group.contains(document.activeElement)) setTabStop(group, buttons.find((each) => +each.value === given) ?? buttons[0]);
}

function setTabStop(group, stop) {
  for (const button of group.children) button.tabIndex = button === stop ? 0 : -1;
}

// Raters change in place, so that nothing moves under the pointer or loses the focus.
shelf.onChange(() => {
  const given = givenRatings();
  for (const group of document.querySelectorAll(".rater")) paint(group, given.get(group.dataset.item));
});
