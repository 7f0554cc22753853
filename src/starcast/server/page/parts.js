// The page's small parts. Text only ever enters as text nodes, never as markup.

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

/** "Matrix, The (1999)" as a name and a year. */
export function nameOf({ item, title }) {
  const [, name, year] = (title ?? `Item ${item}`).match(/^(.*?)(?: \((\d{4})\))?$/s);
  return { name: name.replace(/^([^(]*), (The|An?)( \(.*)?$/, "$2 $1$3"), year };
}

const short = (value) => +Number(value).toPrecision(3);
export const capitalised = (tag) => tag.replace(/(^|[\s-])\p{L}/gu, (start) => start.toUpperCase());

export function heading(row, tag = "p") {
  const { name, year } = nameOf(row);
  const facts = [year, (row.tags ?? []).slice(0, 3).map(capitalised).join(", ")].filter(Boolean);
  return el("div", { className: "what" },
    el(tag, { className: "name" }, name),
    facts.length > 0 && el("p", { className: "facts" }, facts.join(" · ")));
}

/** The ratings on offer: the whole ones of a short scale, or else five along it. */
export function choicesOf({ levels, scale: [low, high] }) {
  if (!levels.length) return [1]; // a model of events alone
  const whole = levels.filter(Number.isInteger);
  if (high - low <= 10 && whole.length > 1 && levels.length < 21) return whole;
  const digits = Math.max(2 - Math.floor(Math.log10(high - low)), 0);
  return [low, ...[1, 2, 3].map((step) => +(low + (step * (high - low)) / 4).toFixed(Math.min(digits, 20))), high];
}

/** One tab stop: arrows move along the stars, and Enter or Space gives that many. */
export function stars(row, choices, given, onRate) {
  const words = choices.length === 1 ? ["Add"] : choices.length === 2 ? ["No", "Yes"] : choices.length > 5 ? choices.map(String) : null;
  const group = el("div", { className: `stars ${words ? "worded" : ""} ${choices.length > 5 ? "many" : ""}` });
  Object.assign(group, { role: "group", ariaLabel: `Rate ${nameOf(row).name}` });
  const start = Math.max(choices.indexOf(given), 0);
  group.append(...choices.map((value, place) => el("button", {
    type: "button",
    className: (words ? value === given : value <= given) ? "lit" : "",
    title: choices.length > 1 ? `${short(value)} of ${short(choices.at(-1))}` : "",
    ariaLabel: words ? null : `${short(value)} of ${short(choices.at(-1))}`,
    ariaPressed: String(value === given),
    tabIndex: place === start ? 0 : -1,
    onclick: () => onRate(row, value),
  }, words?.[place])));
  group.dataset.item = row.item;
  group.onkeydown = (event) => {
    const way = { ArrowRight: "nextSibling", ArrowLeft: "previousSibling" }[event.key];
    const next = way && event.target[way];
    if (!next) return;
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  };
  return group;
}

/** The stars to expect, over a bar for the chance of each rating. */
export function forecast({ prediction, probabilities }, [low, high]) {
  if (prediction === null) return null;
  const levels = Object.entries(probabilities).sort(([a], [b]) => a - b);
  const most = Math.max(...levels.map(([, chance]) => chance));
  const said = levels.map(([level, chance]) => `${level}: ${Math.round(100 * chance)}%`);
  const bars = levels.map(([, chance], place) => {
    const bar = el("span", { className: chance === most ? "peak" : "", title: said[place] });
    bar.style.height = `${Math.max((100 * chance) / most, 5)}%`;
    return bar;
  });
  const digits = high - low > 20 ? 0 : high - low > 1 ? 1 : 2;
  return el("div", { className: "forecast" },
    el("p", {}, el("strong", {}, prediction.toFixed(digits)), el("span", {}, "expected")),
    el("div", { className: "spread", role: "img", ariaLabel: `Chances. ${said.join(", ")}` },
      el("div", { className: "bars" }, ...bars),
      el("div", { className: "ends" }, el("span", {}, short(levels[0][0])), el("span", {}, short(levels.at(-1)[0])))));
}

export function because(reasons, liked, who) {
  const verbOf = ({ rating }) => (rating === null ? "viewed" : rating >= liked ? "liked" : "rated");
  const named = reasons.filter((each) => verbOf(each) === verbOf(reasons[0]) && each.effect > reasons[0].effect / 3);
  const names = named.flatMap((each, place) => [place > 0 && " and ", el("b", {}, nameOf(each).name)]);
  return named.length > 0 && el("p", { className: "because" }, `Because ${who} ${verbOf(named[0])} `, ...names);
}

export const empty = (text) => el("p", { className: "empty" }, text);

/** Fills a place from a request, with its loading and error states. A later fill wins. */
export async function fill(place, request, draw) {
  const turn = (place.turn = (place.turn ?? 0) + 1);
  place.ariaBusy = "true";
  let content;
  try {
    content = draw(await request());
  } catch (error) {
    content = el("div", { className: "empty fault", role: "alert" },
      el("p", {}, error.message),
      el("button", { onclick: () => fill(place, request, draw) }, "Try again"));
  }
  if (turn !== place.turn) return;
  const refocus = keptFocus(place);
  place.replaceChildren(content);
  place.ariaBusy = "false";
  refocus();
}

/** After a redraw, the focus goes to the same item's stars, or else to the same row's. */
function keptFocus(place) {
  const focused = document.activeElement;
  if (!place.contains(focused)) return () => {};
  const row = [...place.querySelectorAll("li")].findIndex((each) => each.contains(focused));
  const item = focused.closest(".stars")?.dataset.item;
  return () => {
    const groups = [...place.querySelectorAll(".stars")];
    const group = groups.find((each) => each.dataset.item === item) ?? groups[row] ?? groups.at(-1);
    const target = group?.querySelector("[tabindex='0']") ?? place.closest("section")?.querySelector("h2");
    target?.focus({ preventScroll: true });
  };
}
