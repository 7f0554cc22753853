// Swagger UI, signed in with this tab's token. With a token, the examples suit the served model.

import * as api from "./api.js";

api.takeTokenFromLink();
const reply = await fetch("openapi.json", { headers: api.authorization() });
const root = new URL(".", location).href.slice(0, -1); // which may be a proxy's sub-path

const wrapActions = {
  authorize: (authorize) => (given) =>
    given.token.value === api.token ? authorize(given) : api.signIn(given.token.value),
  logout: () => () => api.signIn(null),
};

const ui = SwaggerUIBundle({
  spec: { ...(await reply.json()), servers: [{ url: root }] },
  dom_id: "#docs",
  deepLinking: true,
  validatorUrl: null,
  plugins: [{ statePlugins: { auth: { wrapActions } } }],
  onComplete: () => api.token && ui.preauthorizeApiKey("token", api.token),
});
