"""What every request passes first: the token check, the size limit and the metrics."""

import hmac
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from starcast.server.metrics import Metrics

MAX_BYTES = 2 * 2**20
# Paths that need no token. What is not listed is closed.
OPEN = {"/", "/health", "/docs", "/openapi.json"}
OPEN_FOLDERS = ("/page/", "/swagger/")
# Their routes refuse a `user` in the body, and answer with the public `Access`.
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
TOO_LARGE = f"The body is past the limit of {MAX_BYTES >> 20} MiB."


class Authentication:
    """No cookie is ever set and no other origin is let in, so only a token's holder can ask."""

    def __init__(self, app: ASGIApp, token: str, public_token: str | None) -> None:
        self.app, self.token, self.public_token = app, token, public_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        is_open = path in OPEN or path.startswith(OPEN_FOLDERS)
        headers, size = Headers(scope=scope), 0
        is_full, is_public = (_holds(headers, token) for token in (self.token, self.public_token))
        scope["has_token"], scope["is_public"] = is_full or is_public, not is_full

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_shared = is_open and not scope["has_token"]
                caching = b"cache-control", b"no-cache" if is_shared else b"no-store"
                message["headers"] = [*message.get("headers", ()), *HEADERS, caching]
            await send(message)

        refusal = None if is_open else _refusal(scope, path, headers)
        return await (refusal or self.app)(scope, receive_within_limit, send_with_headers)


def _holds(headers: Headers, token: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.strip().encode("latin-1"), token.encode())


def _refusal(scope: Scope, path: str, headers: Headers) -> JSONResponse | None:
    if not scope["has_token"]:
        detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
    if scope["is_public"] and (scope["method"], path) not in PUBLIC:
        return JSONResponse({"detail": "This needs the main token."}, 403)
    length = headers.get("content-length", "")
    if length.isdecimal() and int(length) > MAX_BYTES:
        return JSONResponse({"detail": TOO_LARGE}, 413)
    return None


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watched)
        finally:
            if scope["type"] == "http":  # a route's name, since paths and methods are unbounded
                route = getattr(scope.get("route"), "name", "other")
                self.metrics.requests.labels(route, status).observe(time.perf_counter() - started)
