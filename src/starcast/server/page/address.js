// What is on show is in the address, so that a reload, a link and Back all keep it.

let shown = location.search;

export const params = () => new URLSearchParams(location.search);

/** The address with these parameters changed. An empty value removes one. */
function withParams(changes) {
  const next = params();
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const each of [value].flat().filter(Boolean)) next.append(name, each);
  }
  return location.pathname + (next.size ? `?${next}` : "");
}

/** For a choice within a view, which Back skips. */
export function keep(changes) {
  history.replaceState(null, "", withParams(changes));
  shown = location.search;
}

/** To another view or user. The event `moved` follows. */
export function go(changes) {
  const address = withParams(changes);
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  moved();
}

function moved() {
  shown = location.search;
  dispatchEvent(new Event("moved"));
}

addEventListener("popstate", () => location.search !== shown && moved()); // and not within the page
