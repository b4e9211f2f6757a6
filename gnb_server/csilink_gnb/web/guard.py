"""The checks that every HTTP request passes first: Host, Origin and the token."""

from html import escape
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from csilink_gnb.access import Access

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# These need no token. Apart from the health check, they serve only files of the installed package.
_PUBLIC_PATHS = ("/healthz", "/docs", "/openapi.json")
_PUBLIC_PREFIXES = ("/static/", "/vendor/")
_ERROR_PAGE = Template((Path(__file__).parent / "error.html").read_text(encoding="utf-8"))


class Guard:
    """ASGI middleware that refuses unauthorized requests, and adds the security headers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        response = self._intercept_request(Request(scope)) if scope["type"] == "http" else None
        await (response or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        """Return an error or the sign-in redirect, or None if the request may proceed."""
        host = request.headers.get("host", "")
        try:
            address = urlsplit(f"//{host}")
            host_name = address.hostname or ""
            # Browsers share cookies among a host's ports, on which gNBs may have different tokens.
            cookie_name = f"csilink_token_{address.port or 0}"
        except ValueError:
            return _make_error(request, 403, f"the Host header {host!r} is not HOST or HOST:PORT")
        if not self._access.is_allowed_host(host_name):
            detail = f"the host name {host_name!r} is unknown here; see --allow-host"
            return _make_error(request, 403, detail)
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            return _make_error(request, 403, "requests from other sites' pages are refused")

        path = request.scope["path"]
        if not self._access.token or path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES):
            return None
        if path == "/" and "token" in request.query_params:
            return self._sign_in(request, cookie_name)
        cookie_credentials = f"Bearer {request.cookies.get(cookie_name, '')}"
        if self._access.is_authorized(request.headers.get("authorization") or cookie_credentials):
            return None
        detail = "send the header Authorization: Bearer TOKEN, or open /?token=TOKEN"
        return _make_error(request, 401, detail)

    def _sign_in(self, request: Request, cookie_name: str) -> Response:
        """Move the token from the URL into a cookie."""
        # Query decoding turns a literal "+" into a space, which no token contains.
        token = request.query_params["token"].replace(" ", "+")
        if not self._access.is_authorized(f"Bearer {token}"):
            return _make_error(request, 401, "the token in the URL is wrong")
        response = RedirectResponse("/", 303)
        is_https = request.scope["scheme"] == "https"
        response.set_cookie(cookie_name, token, httponly=True, secure=is_https)
        return response


def _make_error(request: Request, status_code: int, detail: str) -> Response:
    """Return a page to a browser that navigates here, and JSON to any other client."""
    needs_token = status_code == 401
    headers = {"WWW-Authenticate": "Bearer"} if needs_token else {}
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status_code, headers)
    page = _ERROR_PAGE.substitute(
        title="This gNB needs a token" if needs_token else "This gNB refused the request",
        detail=escape(f"HTTP {status_code}: {detail}."),
        # After a 403 the script would be refused as well, and no token would help.
        script='<script type="module" src="/static/sign-in.js"></script>' if needs_token else "",
    )
    return HTMLResponse(page, status_code, headers)
