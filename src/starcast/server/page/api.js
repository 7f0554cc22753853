// The API, with the token from the link. The token stays in this tab, and leaves the address bar.

export function keepToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    keepToken(token);
    history.replaceState(null, "", location.pathname);
  }
  return Boolean(token);
}

export const token = () => sessionStorage.getItem("token")?.replace(/[^ -~]/g, "");
export const forgetToken = () => sessionStorage.removeItem("token");
export const authorization = () => (token() ? { Authorization: `Bearer ${token()}` } : {});
export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const get = (route, query = {}) => ask(`${route}?${new URLSearchParams(query)}`, {});
export const post = (route, body) => ask(route, { method: "POST", body: JSON.stringify(body) });

async function ask(route, options) {
  const token = sessionStorage.getItem("token").replace(/[^ -~]/g, "");
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const reply = await fetch(`api/${route}`, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const text = await reply.text();
  if (reply.ok) return JSON.parse(text, keepLongIds);
  const isOurs = reply.headers.get("Content-Type") === "application/json";
  const detail = isOurs ? JSON.parse(text).detail : `The server answered ${reply.status}.`;
  throw Object.assign(new Error(detail), { status: reply.status });
}

const keepLongIds = (key, value, context) =>
  key === "item" && typeof value === "number" ? (context?.source ?? String(value)) : value;
