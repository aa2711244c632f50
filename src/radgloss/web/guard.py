"""Decides which requests get in: by host, origin, token, size and load. No body is read before that."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 200 * 1024**2
MOST_REQUESTS = 64
_MAX_JSON_BYTES = 256 * 1024
_MOST_BYTES_IN_FLIGHT = 2 * MAX_UPLOAD_BYTES
_TAKE_FILES = ("/api/describe", "/api/dropped/")
_COOKIE = "radgloss-token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _refusal(status: int, cause: str) -> Response:
    return JSONResponse({"detail": cause}, status, {"Retry-After": "1"} if status == 503 else None)


class Guard:
    """With a token, any host name is let in. Without one, only loopback's are, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._requests = self._bytes = 0

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), str(self._token).encode())

    def _check_caller(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._token and not _names_loopback(host):
            return _refusal(403, "the Host header must name this machine's loopback address")
        if request.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return _refusal(403, "requests from other sites are refused")
        if not self._token:
            return None
        if request.scope["path"] == "/" and self._is_token(request.query_params.get("token", "")):
            welcome = RedirectResponse("/", 303)
            welcome.set_cookie(_COOKIE, self._token, httponly=True, samesite="lax")
            return welcome
        given = request.headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get(_COOKIE, "")
        return None if self._is_token(given) else _refusal(401, "open the address that radgloss serve printed")

    def _check_load(self, request: Request, size: int) -> Response | None:
        if "transfer-encoding" in request.headers:
            return _refusal(411, "send a Content-Length")
        if size > (limit := MAX_UPLOAD_BYTES if request.scope["path"].startswith(_TAKE_FILES) else _MAX_JSON_BYTES):
            return _refusal(413, f"the upload is over the limit of {limit:,} bytes")
        if self._requests >= MOST_REQUESTS or self._bytes + size > _MOST_BYTES_IN_FLIGHT:
            return _refusal(503, "the server is busy; try again")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        size = int(request.headers.get("content-length", 0))
        if answer := self._check_caller(request) or self._check_load(request, size):
            return await answer(scope, receive, send_with_headers)
        self._requests, self._bytes = self._requests + 1, self._bytes + size
        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - size
