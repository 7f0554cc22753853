// The API, with the token from the link. The token stays in this tab, and leaves the address bar.

const TIMEOUT = 10; // seconds
const KEY = `token ${new URL(".", location).pathname}`; // servers may share an origin

export let token = withStorage((storage) => storage.getItem(KEY));

/** Where the browser refuses storage, the token lasts as long as the page. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const tokenIn = (link) => new URLSearchParams(link.split("#")[1]).get("token");

export function takeTokenFromLink() {
  const given = tokenIn(location.hash);
  if (!given) return;
  token = given.trim().replace(/[^ -~]/g, ""); // no header can hold the rest
  withStorage((storage) => storage.setItem(KEY, token));
  history.replaceState(null, "", location.pathname + location.search);
}

/** Starts the page afresh with this token, or with none. */
export function signIn(given) {
  withStorage((storage) => storage.removeItem(KEY));
  const address = given ? `#token=${encodeURIComponent(given)}` : location.pathname;
  history.replaceState(null, "", address);
  location.reload();
}

export const authorization = () => (token ? { Authorization: `Bearer ${token}` } : {});
export const get = (route, query, signal) => ask(`${route}?${new URLSearchParams(query)}`, {}, signal);
export const post = (route, body, signal) => ask(route, { method: "POST", body: JSON.stringify(body) }, signal);

/** A refusal throws, with its `status`. That of the token is also the event `unauthorized`. */
async function ask(route, options, signal) {
  const { reply, text } = await exchange(`api/${route}`, options, signal);
  if (reply.status === 401) dispatchEvent(new Event("unauthorized"));
  const isOurs = reply.headers.get("Content-Type") === "application/json"; // and not a proxy's
  if (reply.ok && isOurs) return JSON.parse(text, idsAsText);
  const detail = isOurs ? JSON.parse(text).detail : `The server answered ${reply.status}.`;
  throw Object.assign(new Error(detail), { status: reply.status });
}

async function exchange(url, options, signal) {
  const headers = { ...authorization(), "Content-Type": "application/json" };
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), 1000 * TIMEOUT);
  try {
    const signals = [late.signal, signal].filter(Boolean);
    const reply = await fetch(url, { ...options, headers, signal: AbortSignal.any(signals) });
    return { reply, text: await reply.text() };
  } catch {
    throw new Error(late.signal.aborted ? `The server did not answer in ${TIMEOUT} seconds.` : "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

/** A long integer would lose its last digits. */
const idsAsText = (key, value, context) =>
  key === "item" && typeof value === "number" ? (context?.source ?? String(value)) : value;
