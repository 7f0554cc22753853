// The served model: what /api/model says of it, and how its items are rated.

const MAX_CHOICES = 11;

export const model = {};

/** Adds the `kind` of control that suits its scale, and the ratings that it offers as `choices`. */
export function setModel(about) {
  const choices = choicesOf(about);
  Object.assign(model, about, { choices, kind: kindOf(choices), noun: about.titles ? "title" : "item" });
}

/** Every step of a short scale, even one that nobody has used; or else five along it. */
function choicesOf({ levels, scale: [low, high] }) {
  if (levels.length < 2) return [levels[0] ?? 1];
  const step = Math.min(...levels.slice(1).map((level, place) => level - levels[place]));
  const along = (n) => Array.from({ length: n }, (_, place) => +(low + (place * (high - low)) / (n - 1)).toPrecision(6));
  const steps = along(Math.min(Math.round((high - low) / step), MAX_CHOICES) + 1);
  if (steps.length <= MAX_CHOICES && levels.every((level) => steps.includes(level))) return steps;
  if (levels.length <= MAX_CHOICES) return levels;
  const digits = Math.min(Math.max(2 - Math.floor(Math.log10(high - low)), 0), 20);
  return [low, ...along(5).slice(1, -1).map((value) => +value.toFixed(digits)), high];
}

function kindOf(choices) {
  if (choices.length <= 2) return choices.length === 1 ? "pick" : "thumbs";
  if (choices.join() === "1,2,3,4,5") return "stars";
  return /^(0.5,)?1,1.5,2,2.5,3,3.5,4,4.5,5$/.test(choices.join()) ? "halves" : "numbers";
}

export const hasStars = () => ["stars", "halves"].includes(model.kind);
export const short = (value) => +Number(value).toPrecision(3);

/** A rating in words. */
export function said(rating) {
  if (model.kind === "pick") return "liked";
  if (model.kind === "thumbs") return rating === model.choices[0] ? "disliked" : "liked";
  return `${short(rating)} of ${short(model.scale[1])}`;
}
