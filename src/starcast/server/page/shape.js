// The list's filters, order and variety. The address holds them.

import * as address from "./address.js";
import { $, el } from "./dom.js";
import { hasStars, model } from "./model.js";
import { capitalised } from "./titles.js";

const MAX_FACETS = 3;
const VARIETY = 0.6;

const filters = () => [...$("facets").children];
const chosen = () => filters().filter((select) => select.value);

export const chosenTags = () => chosen().map((select) => select.value);

/** As the API takes them. */
export const options = () => ({
  by: $("by").value,
  variety: $("variety").checked ? VARIETY : 0,
  where: chosen().map((select) => `${select.name}=${select.value}`),
});

export function setUp(onChange) {
  const option = (value, text) => el("option", { value }, text);
  for (const [name, tags] of Object.entries(model.facets).slice(0, MAX_FACETS)) {
    const label = capitalised(name.replaceAll("_", " "));
    const choices = tags.toSorted().map((tag) => option(tag, capitalised(tag)));
    $("facets").append(el("select", { name, ariaLabel: label }, option("", `${label}: all`), ...choices));
  }
  const highest = hasStars() ? "Highest stars" : model.kind === "thumbs" ? "Surest likes" : "Highest rating";
  $("by").append(...model.orders.map((by) => option(by, by === "rating" ? highest : "Best match")));
  $("by").hidden = model.orders.length < 2;
  $("variety-choice").hidden = !model.variety;
  $("shape").onchange = () => {
    const { by, variety, where } = options();
    address.keep({ where, by: by !== model.orders[0] && by, variety: variety && "more" });
    onChange();
  };
}

/** Sets the controls from the address, but for anything that this model lacks. */
export function restore() {
  const params = address.params();
  for (const select of filters()) {
    const isAsked = ({ value }) => params.getAll("where").includes(`${select.name}=${value}`);
    select.value = [...select.options].find(isAsked)?.value ?? "";
  }
  $("by").value = model.orders.includes(params.get("by")) ? params.get("by") : model.orders[0];
  $("variety").checked = model.variety && params.has("variety");
}
