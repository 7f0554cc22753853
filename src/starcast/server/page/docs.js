// Swagger UI, signed in with this tab's token. With a token, the examples suit the served model.

import * as api from "./api.js";

async function show() {
  const reply = await fetch("openapi.json", { headers: api.authorization() });
  const spec = { ...(await reply.json()), servers: [{ url: new URL(".", location).href.slice(0, -1) }] };
  const ui = SwaggerUIBundle({
    spec,
    dom_id: "#docs",
    deepLinking: true,
    validatorUrl: null,
    plugins: [{ statePlugins: { auth: { wrapActions: { authorize: onAuthorize, logout: onLogout } } } }],
    onComplete: () => api.token() && ui.preauthorizeApiKey("token", api.token()),
  });
}

const onAuthorize = (authorize) => (given) => {
  if (given.token.value === api.token()) return authorize(given);
  api.keepToken(given.token.value);
  location.reload(); // for that token's examples
};

const onLogout = () => () => {
  api.forgetToken();
  location.reload();
};

api.takeTokenFromLink();
show();
