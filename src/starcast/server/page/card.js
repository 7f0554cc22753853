// One item of a list: what it is, the rating to expect, and why it is there.

import { el } from "./dom.js";
import { model, short } from "./model.js";
import { rater } from "./rater.js";
import { similarButton } from "./similar.js";
import { heading, nameOf } from "./titles.js";

const LIKED = 0.75; // of the way up the scale

/** Only the visitor's own list can be rated. */
export function card(row, rank, chosenTags, isOwn) {
  return el("li", { className: "card" },
    el("span", { className: "rank" }, rank),
    el("div", { className: "row top" }, heading(row, { level: "h3", chosen: chosenTags }), forecast(row)),
    because(row, isOwn ? "you" : "they"),
    el("div", { className: "row actions" },
      isOwn && rater(row, "list"),
      model.orders.includes("relevance") && similarButton(row, isOwn)));
}

const percent = (share) => `${Math.round(100 * share)}%`;
const figure = (value, meaning) => el("p", {}, el("strong", {}, value), el("span", {}, meaning));

function forecast({ prediction, probabilities }) {
  if (prediction === null || model.kind === "pick") return null;
  const [low, high] = model.scale;
  const digits = high - low > 20 ? 0 : high - low > 1 ? 1 : 2;
  const parts = model.kind === "thumbs"
    ? [figure(percent((prediction - low) / (high - low)), "chance of a like")]
    : [figure(prediction.toFixed(digits).replace(/^-(?=[0.]+$)/, ""), "expected"), histogram(probabilities)];
  return el("div", { className: "forecast" }, ...parts);
}

/** A bar for the chance of each rating. */
function histogram(probabilities) {
  const levels = Object.entries(probabilities).sort(([a], [b]) => a - b);
  const most = Math.max(...Object.values(probabilities));
  const labels = levels.map(([level, chance]) => `${short(level)}: ${percent(chance)}`);
  const bars = levels.map(([, chance], place) => {
    const bar = el("span", { className: chance === most ? "peak" : "", title: labels[place] });
    bar.style.height = `${Math.max((100 * chance) / most, 5)}%`;
    return bar;
  });
  return el("div", { className: "spread", role: "img", ariaLabel: `Chances. ${labels.join(", ")}` },
    el("div", { className: "bars" }, ...bars),
    el("div", { className: "ends" }, ...[levels[0], levels.at(-1)].map(([level]) => el("span", {}, short(level)))));
}

function because({ item, because: reasons }, who) {
  if (!reasons.length) return null;
  const [low, high] = model.scale;
  const verbOf = ({ rating }) => {
    if (rating === null) return who === "you" ? "liked" : "chose"; // an event
    return rating >= low + LIKED * (high - low) ? "liked" : "rated";
  };
  const [first] = reasons;
  const named = reasons.filter((each) => verbOf(each) === verbOf(first) && each.effect > first.effect / 3);
  const names = named.flatMap((each, place) => [place > 0 && " and ", each.item === item ? "it before" : el("b", {}, nameOf(each).name)]);
  return el("p", { className: "because" }, `Because ${who} ${verbOf(first)} `, ...names);
}
