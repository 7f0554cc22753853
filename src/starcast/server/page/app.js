// Starts the page, and shows the view that the address names.

import * as address from "./address.js";
import * as api from "./api.js";
import { $, fill } from "./dom.js";
import * as finder from "./finder.js";
import * as list from "./list.js";
import * as mine from "./mine.js";
import { model, setModel } from "./model.js";
import * as shelf from "./shelf.js";
import * as stats from "./stats.js";
import * as user from "./user.js";

const OWNERS_VIEWS = ["users", "stats"];

function reveal(view) {
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = !part.dataset.view.split(" ").includes(view);
  const isOpen = !["gate", "starting"].includes(view);
  $("views").hidden = !isOpen || model.public;
  $("sign-out").hidden = view === "gate";
  for (const link of $("views").querySelectorAll("a")) link.ariaCurrent = link.dataset.to === view ? "page" : null;
}

function showView() {
  const params = address.params();
  const view = !model.public && OWNERS_VIEWS.includes(params.get("view")) ? params.get("view") : "mine";
  const whose = (view === "users" && params.get("user")?.trim()) || null;
  $("similar").close();
  reveal(view);
  user.show(whose);
  $("list-panel").hidden = view === "users" && whose === null;
  $("nobody").hidden = !$("list-panel").hidden;
  if (view === "stats") stats.show();
  else if (!$("list-panel").hidden) list.show(whose);
}

function askForToken(fault = "") {
  $("similar").close();
  reveal("gate");
  $("gate-fault").textContent = fault;
  $("token").focus();
}

async function load(signal) {
  setModel(await api.get("model", {}, signal));
  await shelf.open();
}

function start() {
  for (const part of [finder, mine, list, user, stats]) part.setUp();
  addEventListener("moved", showView);
  showView();
}

// The second click of a double click could land on whatever the first has put under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, a, dialog")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

for (const link of document.querySelectorAll("[data-to]")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // for another tab
    event.preventDefault();
    address.go({ view: link.dataset.to !== "mine" && link.dataset.to, user: null, days: null });
    $({ mine: "list-title", users: "user", stats: "stats-title" }[link.dataset.to]).focus({ preventScroll: true });
  };
}
$("gate").onsubmit = (event) => {
  event.preventDefault();
  api.signIn(api.tokenIn($("token").value) ?? $("token").value);
};
$("sign-out").onclick = () => api.signIn(null);
addEventListener("hashchange", () => api.tokenIn(location.hash) && location.reload());
addEventListener("unauthorized", () => askForToken("That is not this server's token. A restart may have made a new one."));

api.takeTokenFromLink();
if (api.token) fill($("starting"), load, start);
else askForToken();
