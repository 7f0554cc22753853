// For the owner: how many lists were served, and how many of them got a response.

import * as address from "./address.js";
import * as api from "./api.js";
import { $, blank, count, el, empty, fill, note, number } from "./dom.js";

const DAY = 86_400_000; // milliseconds
const HEADINGS = ["Lists", "With a response", "Response rate"];

const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
const signed = (share) => `${share < 0 ? "−" : "+"}${percent(Math.abs(share))}`;
const figures = ({ lists, responses, rate }) => [number(lists), number(responses), percent(rate)];

export function setUp() {
  $("days").onchange = () => address.go({ days: $("days").value });
}

export function show() {
  const asked = address.params().get("days");
  $("days").value = [...$("days").options].find((option) => option.value === asked)?.value ?? "30";
  const request = (signal) => api.get("stats", { days: $("days").value }, signal);
  empty($("stats"));
  fill($("stats"), request, draw);
}

function draw(stats) {
  const meaning = note("A response is a rating or an event that names its list by list_id. The lists on this page are not counted.");
  if (!stats.lists) return [meaning, blank("No lists were served in this period.")];
  const tiles = figures(stats).map((figure, place) =>
    el("div", { className: "panel" }, el("dt", {}, HEADINGS[place]), el("dd", {}, figure)));
  const days = stats.days.toSorted((a, b) => a.day.localeCompare(b.day));
  return [
    meaning,
    el("dl", { className: "tiles" }, ...tiles),
    stats.control && panel("Against a list of popular items", ...comparison(stats.control)),
    panel("By day", chart(days), el("details", {},
      el("summary", {}, "The figures"),
      table("Days", ["Day", ...HEADINGS], days.toReversed().map((row) => [row.day, ...figures(row)])))),
    stats.models.length > 0 && panel("By model",
      table("Models", ["Model", ...HEADINGS], stats.models.map((row) => [version(row), ...figures(row)]))),
  ];
}

const version = ({ model, first_day }) => (first_day ? `${model}, from ${first_day}` : model);
const panel = (title, ...content) => el("div", { className: "panel" }, el("h3", {}, title), ...content);

function comparison(control) {
  const groups = [["The model", control.model], ["Popular items", control.popular]];
  return [
    el("p", { className: "verdict" }, verdict(control)),
    table("Groups", ["Users who got", ...HEADINGS], groups.map(([name, row]) => [name, ...figures(row)])),
  ];
}

function verdict({ lift, low, high, significant }) {
  if ([lift, low, high].includes(null)) return "There is too little data to compare them yet.";
  const estimate = `${signed(lift)}, with a 95% interval from ${signed(low)} to ${signed(high)}.`;
  if (!significant) return `No clear difference yet. The model's lift in response rate is ${estimate}`;
  return `The model's lists do ${lift > 0 ? "better" : "worse"}. Their lift in response rate is ${estimate}`;
}

/** A bar for each day's lists, of which the dark part got a response. A day with none is a gap. */
function chart(days) {
  const [first, last] = [days[0].day, days.at(-1).day];
  const column = (day) => (Date.parse(day) - Date.parse(first)) / DAY + 1;
  const most = Math.max(...days.map(({ lists }) => lists));
  const bars = days.map(({ day, lists, responses, rate }) => {
    const part = el("span");
    part.style.height = `${100 * (rate ?? 0)}%`;
    const bar = el("div", { title: `${day}: ${count(lists, "list")}, ${number(responses)} with a response` }, part);
    Object.assign(bar.style, { height: `${(100 * lists) / most}%`, gridColumn: column(day) });
    return bar;
  });
  const key = (className, text) => el("span", { className: `key ${className}` }, text);
  return el("div", { className: "chart", role: "img", ariaLabel: `Lists by day, from ${first} to ${last}. The figures follow.` },
    el("div", { className: "row" }, el("span", {}, count(most, "list")), el("span", {}, key("", "Lists"), key("responses", "With a response"))),
    el("div", { className: "days" }, ...bars),
    el("div", { className: "row" }, el("span", {}, first), first !== last && el("span", {}, last)));
}

/** On a phone each row is a block, whose cells are labelled. */
function table(name, headings, rows) {
  const cell = (text, place) => {
    if (place === 0) return el("th", { scope: "row" }, text);
    const node = el("td", {}, text);
    node.dataset.heading = headings[place];
    return node;
  };
  return el("table", { ariaLabel: name },
    el("thead", {}, el("tr", {}, ...headings.map((text) => el("th", { scope: "col" }, text)))),
    el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell)))));
}
