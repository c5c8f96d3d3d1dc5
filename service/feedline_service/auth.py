"""The bearer token: making it, letting its owner's clients find it, and checking it."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from feedline_client.tokens import port_note, token_file
from feedline_service.refusals import refusal
from feedline_service.settings import Settings
from feedline_wire import AuthError
from feedline_wire.folders import user_folder

_OPEN_PATHS = frozenset({"/healthz", "/openapi.json", "/docs"})


def server_token(settings: Settings) -> str:
    """The token that was set, or else the state folder's, which is made on first use."""
    if settings.token and (token := settings.token.get_secret_value().strip()):
        return token
    path = token_file(settings.state)
    if not path.exists():
        settings.state.mkdir(0o700, parents=True, exist_ok=True)
        # The draft is private from its first moment, and only one of several links can win.
        with tempfile.NamedTemporaryFile("w", dir=settings.state) as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    if not (token := path.read_text().strip()):
        raise AuthError(f"{path} is empty; delete it to get a new token")
    return token


@contextmanager
def announced(port: int, state: Path) -> Iterator[None]:
    """Tells this user's clients which state folder holds the token for a port."""
    note = port_note(port)
    with suppress(OSError):  # a container may have no home to write in
        user_folder().mkdir(0o700, parents=True, exist_ok=True)
        note.parent.mkdir(0o700, exist_ok=True)
        note.write_bytes(os.fsencode(state))
    try:
        yield
    finally:
        with suppress(OSError):
            if note.read_bytes() == os.fsencode(state):
                note.unlink()


class RequireToken:
    """Refuses a request or WebSocket without the token, before anything else reads it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in _OPEN_PATHS or scope.get("signed_in")
        if is_open or self._admits(Headers(scope=scope)):
            await self._app(scope, receive, send)
            return
        error = AuthError(
            "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or set "
            "FEEDLINE_TOKEN for a client. `feedline token` prints it on the server's machine"
        )
        await refusal(error)(scope, receive, send)

    def _admits(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
        return hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"
