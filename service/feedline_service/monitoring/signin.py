"""Signing a browser in, by a link that works once or by a token typed into a form.

Browsers send a cookie to every port of a host, so ours opens only the empty page. What the page
shows takes a key, which it keeps in its origin's storage and sends as a header. Both are signed
with the server's token and stored nowhere, so all replicas accept them, and a new token ends them.
"""

import hmac
import re
import secrets
import time
from collections.abc import Sequence
from typing import Literal, TypeAlias
from urllib.parse import parse_qs

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from feedline_service import bodies
from feedline_service.monitoring import page
from feedline_wire import FeedlineError

Purpose: TypeAlias = Literal["cookie", "key"]

KEY_HEADER = "X-Feedline-Key"
LINK_SECONDS = 600
_SESSION_SECONDS = 12 * 3600
_MOST_FORM_BYTES = 1 << 12
_SHOWN = re.compile(r"/stats|/pipelines/[^/]+/(stats|sample)")


class Sessions:
    def __init__(self, tokens: Sequence[str]) -> None:
        """Any of the tokens signs in. The first is the server's own."""
        self._tokens = [token.encode() for token in tokens]
        self._key = hmac.digest(self._tokens[0], b"status page", "sha256")
        # Cookies do not tell ports apart, so servers on one host need names of their own.
        self.cookie = f"feedline-{self._signature('name')[:8]}"
        self._codes: dict[str, float] = {}

    def link(self, url: str) -> str:
        code = secrets.token_urlsafe(24)
        self._codes[self._signature(code)] = time.time() + LINK_SECONDS
        return f"{url}/sign-in?code={code}"

    def redeem(self, code: str) -> bool:
        return self._codes.pop(self._signature(code), 0) > time.time()

    def knows(self, token: str) -> bool:
        return any(hmac.compare_digest(token.strip().encode(), each) for each in self._tokens)

    def grant(self, purpose: Purpose) -> str:
        end = str(int(time.time()) + _SESSION_SECONDS)
        return f"{end}.{self._signature(f'{purpose} {end}')}"

    def admits(self, purpose: Purpose, grant: str | None) -> bool:
        end, _, signature = (grant or "").partition(".")
        expected = self._signature(f"{purpose} {end}")
        return hmac.compare_digest(signature.encode(), expected.encode()) and int(end) > time.time()

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()


class SignIn:
    """Goes outside the token's check, and marks the requests that a sign-in covers."""

    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self._app, self._sessions = app, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, path, is_get = self._app, scope["path"], scope.get("method") == "GET"
        if scope["type"] == "http" and path == "/sign-in":
            app = await self._sign_in(Request(scope, receive))
        elif is_get and path == "/" and "authorization" not in Headers(scope=scope):
            app = page.status_page() if self._has_cookie(Request(scope)) else page.sign_in_form()
        elif is_get and _SHOWN.fullmatch(path):
            scope["signed_in"] = self._sessions.admits("key", Headers(scope=scope).get(KEY_HEADER))
        await app(scope, receive, send)

    def _has_cookie(self, request: Request) -> bool:
        return self._sessions.admits("cookie", request.cookies.get(self._sessions.cookie))

    async def _sign_in(self, request: Request) -> Response:
        sessions, code = self._sessions, request.query_params.get("code")
        if request.method == "POST":
            if not sessions.knows(await _typed_token(request)):
                return page.sign_in_form("That is not this server's token.")
        elif request.method != "GET" or code is None:
            return page.sign_in_form()
        elif not sessions.redeem(code):
            return page.sign_in_form("This link has been used, or is more than ten minutes old.")
        response = page.status_page(sessions.grant("key"))
        secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        cookie = sessions.grant("cookie")
        response.set_cookie(sessions.cookie, cookie, _SESSION_SECONDS, secure=secure, httponly=True)
        return response


async def _typed_token(request: Request) -> str:
    try:
        body = await bodies.read_body(request, _MOST_FORM_BYTES)
    except FeedlineError:
        return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]
