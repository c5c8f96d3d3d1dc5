"""Signing a browser in, by a link that works once or by a token typed into a form.

The cookie is signed with the server's token and stored nowhere, so all replicas accept it, and a
new token ends every sign-in. It opens the status page and what that shows, and nothing else.
"""

import hmac
import re
import secrets
import time
from collections.abc import Sequence
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from feedline_service import bodies
from feedline_service.monitoring import page
from feedline_wire import FeedlineError

LINK_SECONDS = 600
_SESSION_SECONDS = 12 * 3600
_MOST_FORM_BYTES = 1 << 12
_SHOWN = re.compile(r"/|/stats|/metrics|/pipelines(/[^/]+(/stats|/preview|/sample)?)?")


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

    def begin(self) -> str:
        end = str(int(time.time()) + _SESSION_SECONDS)
        return f"{end}.{self._signature(end)}"

    def admits(self, session: str) -> bool:
        end, _, signature = session.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._signature(end).encode())
        return is_ours and int(end) > time.time()

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()


class SignIn:
    """Goes outside the token's check, and marks the requests that a sign-in covers."""

    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self._app, self._sessions = app, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] == "/sign-in":
            app = await self._sign_in(Request(scope, receive))
        elif scope.get("method") == "GET" and _SHOWN.fullmatch(scope["path"]):
            request = Request(scope)
            scope["signed_in"] = self._is_signed_in(request)
            if scope["path"] == "/" and not (
                scope["signed_in"] or "authorization" in request.headers
            ):
                app = page.sign_in_form()
        await app(scope, receive, send)

    def _is_signed_in(self, request: Request) -> bool:
        session = request.cookies.get(self._sessions.cookie)
        return session is not None and self._sessions.admits(session)

    async def _sign_in(self, request: Request) -> Response:
        sessions = self._sessions
        if request.method == "POST":
            if not sessions.knows(await _typed_token(request)):
                return page.sign_in_form("That is not this server's token.")
        elif not (
            request.method == "GET" and sessions.redeem(request.query_params.get("code", ""))
        ):
            if self._is_signed_in(request):
                return RedirectResponse("./", 303)
            return page.sign_in_form("This link has been used, or is more than ten minutes old.")
        response = RedirectResponse("./", 303, {"Cache-Control": "no-store"})
        secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            sessions.cookie, sessions.begin(), _SESSION_SECONDS, secure=secure, httponly=True
        )
        return response


async def _typed_token(request: Request) -> str:
    try:
        body = await bodies.read_body(request, _MOST_FORM_BYTES)
    except FeedlineError:
        return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]
