"""What every request passes first: the token and the size limit. What is not listed is closed."""

import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from starcast.server.config import Config

MOST_BYTES = 2 * 2**20
OPEN = {"/", "/health", "/docs", "/openapi.json"}
OPEN_FOLDERS = ("/page/", "/swagger/")
# Their routes refuse a `user` in the body, and answer from the public `View`.
PUBLIC = {
    ("GET", "/api/model"),
    ("GET", "/api/items"),
    ("GET", "/api/similar"),
    ("POST", "/api/recommend"),
}
HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-frame-options", b"DENY"),
]
TOO_LARGE = f"The body is past the limit of {MOST_BYTES >> 20} MiB."


class Guard:
    """No cookie is ever set and no other origin is let in, so only a token's holder can ask."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self.app, self.config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, size = scope["path"].removeprefix(scope.get("root_path", "")), 0
        is_open = path in OPEN or path.startswith(OPEN_FOLDERS)

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                keeping = b"cache-control", b"no-cache" if is_open else b"no-store"
                message["headers"] = [*message.get("headers", ()), *HEADERS, keeping]
            await send(message)

        refusal = None if is_open else self._refusal(scope, path)
        return await (refusal or self.app)(scope, limited, marked)

    def _refusal(self, scope: Scope, path: str) -> JSONResponse | None:
        headers = Headers(scope=scope)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_full, is_public = (
            bool(token)
            and scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), (token or "").encode())
            for token in (self.config.token, self.config.public_token)
        )
        scope["is_public"] = not is_full
        if not (is_full or is_public):
            detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if not is_full and (scope["method"], path) not in PUBLIC:
            return JSONResponse({"detail": "This needs the main token."}, 403)
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MOST_BYTES:
            return JSONResponse({"detail": TOO_LARGE}, 413)
        return None
