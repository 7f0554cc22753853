// Building the page. Text only ever enters as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

/** Children that are false, null or empty are left out. */
export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const note = (text) => el("p", { className: "note" }, text);
export const blank = (text) => el("p", { className: "blank" }, text);
export const number = (value) => value.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

const requests = new WeakMap(); // each place's latest

/** Empties a place, and gives up on any request for it. */
export function empty(place) {
  requests.get(place)?.abort();
  place.replaceChildren();
  place.ariaBusy = "false";
}

/** Fills a place from a request, with its loading and error states. A later fill wins. */
export async function fill(place, request, draw) {
  requests.get(place)?.abort();
  requests.set(place, new AbortController());
  const { signal } = requests.get(place);
  place.ariaBusy = "true";
  let content;
  try {
    const reply = await request(signal);
    content = !signal.aborted && draw(reply);
  } catch (error) {
    content = el("div", { className: "fault", role: "alert" },
      el("p", {}, error.message),
      el("button", { onclick: () => fill(place, request, draw) }, "Try again"));
  }
  if (signal.aborted) return;
  const hadFocus = place.contains(document.activeElement);
  place.replaceChildren(...[content].flat().filter(Boolean));
  place.ariaBusy = "false";
  if (hadFocus) place.closest("section, dialog")?.querySelector("h2").focus({ preventScroll: true });
}

/** For the keyboard to go on from a row that has just been added. */
export function focusOn(row) {
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
}
