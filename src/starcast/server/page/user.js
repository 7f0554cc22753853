// For the owner: a known user's ratings and events.

import * as address from "./address.js";
import * as api from "./api.js";
import { $, el, empty, fill, focusOn, note, number } from "./dom.js";
import { model, said } from "./model.js";
import { capitalised, heading } from "./titles.js";

const FIRST = 8;
const MORE = 500;
const QUERIES = { ratings: {}, events: { n: 100_000 } }; // for as many as the API gives

export function setUp() {
  $("whose").onsubmit = (event) => {
    event.preventDefault();
    address.go({ user: $("user").value.trim() });
  };
}

/** For a user's id, or null for nobody. */
export function show(user) {
  $("user").value = user ?? "";
  const hasRatings = model.levels.length > 0;
  showRows("ratings", hasRatings ? user : null, (row) => said(row.rating), true);
  showRows("events", user, (row) => row.type, !hasRatings);
}

/** A panel that is not `isMain` shows only if it has rows, or a fault. */
async function showRows(route, user, valueOf, isMain) {
  const panel = $(`their-${route}`);
  const [title, place] = panel.children;
  empty(place);
  panel.hidden = user === null || !isMain;
  if (user === null) return;
  title.textContent = `${capitalised(route)} of user ${user}`;
  await fill(place, (signal) => api.get(route, { user, ...QUERIES[route] }, signal), ({ [route]: rows }) => {
    if (!rows.length) return isMain && note(`No ${route}.`);
    title.textContent = `${capitalised(route)} of user ${user} (${number(rows.length)})`;
    return paged(rows, (row) => el("li", {}, heading(row), given(valueOf(row), row.timestamp)));
  });
  if (place.hasChildNodes()) panel.hidden = false;
}

function given(value, timestamp) {
  const day = new Date(1000 * (timestamp ?? NaN)).toJSON()?.slice(0, 10);
  return el("div", { className: "given" }, value && el("p", {}, value), day && el("p", { className: "facts" }, day));
}

/** The first rows, and a button that leads to all the others. */
function paged(rows, line) {
  const list = el("ul", { className: "rows" });
  const more = el("button", { className: "quiet more" });
  const add = (n) => {
    const added = rows.slice(list.children.length, list.children.length + n).map(line);
    list.append(...added);
    const left = rows.length - list.children.length;
    more.textContent = left > MORE ? `Show ${MORE} more` : `Show the other ${left}`;
    more.hidden = left === 0;
    return added;
  };
  more.onclick = () => focusOn(add(MORE)[0]);
  add(FIRST);
  return [list, more];
}
