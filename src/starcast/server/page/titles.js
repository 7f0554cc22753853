// Items as the page names them.

import { el } from "./dom.js";

const MAX_TAGS = 4;
// As catalogues write it for sorting: in a title, or in another name for it in brackets.
const LAST_ARTICLE = /(?<=^|\()([^()]+), (The|An?|L[aeo]s?|L'|Il|El|Une?|De[nrt]|Die|Das)(?=$|\)| \()/g;

/** "Misérables, Les (1995)" as the name "Les Misérables" and a year. */
export function nameOf({ item, title }) {
  if (!title) return { name: `Item ${item}` };
  const [, name, year] = title.replace(/&#?\w{1,8};/g, decoded).match(/^(.*?)(?: \((\d{4})\))?$/s);
  return { name: name.replace(LAST_ARTICLE, withArticleFirst), year };
}

/** Only one character reference is parsed, and only its text is taken. */
const decoded = (reference) => new DOMParser().parseFromString(reference, "text/html").body.textContent || " ";

function withArticleFirst(whole, rest, article) {
  if (rest.startsWith(`${article},`)) return whole; // Die, Mommie, Die
  return `${article}${article.endsWith("'") ? "" : " "}${rest}`;
}

export const capitalised = (tag) => tag.replace(/(^|[\s-])\p{L}/gu, (start) => start.toUpperCase());

/** An item's name, over its year and tags. The `chosen` tags come first, and stand out. */
export function heading(row, { level = "p", chosen = [] } = {}) {
  const { name, year } = nameOf(row);
  const tags = (row.tags ?? []).toSorted((a, b) => chosen.includes(b) - chosen.includes(a));
  const shown = tags.slice(0, MAX_TAGS).flatMap((tag, place, { length }) =>
    [el(chosen.includes(tag) ? "b" : "span", {}, capitalised(tag), place < length - 1 && ","), " "]);
  const facts = [year, year && tags.length > 0 && " · ", ...shown].filter(Boolean);
  return el("div", { className: "what" },
    el(level, { className: "name" }, name),
    facts.length > 0 && el("p", { className: "facts" }, ...facts));
}
