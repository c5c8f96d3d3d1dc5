"""The bearer tokens: making them, letting their owner's clients find one, and checking them."""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from feedline_client.tokens import port_note, stored_token, token_file
from feedline_service.refusals import refusal
from feedline_service.settings import Settings
from feedline_wire import AccessError, AuthError, FeedlineError, SpecError
from feedline_wire.folders import user_folder
from feedline_wire.hiding import keep_secret

_OPEN_PATHS = frozenset({"/healthz", "/readyz", "/openapi.json", "/docs"})
_READS = re.compile(r"/pipelines/[^/]+/(stream|elements|readers/[^/]+/report)")


@dataclass(frozen=True, repr=False)
class Tokens:
    full: str
    read_only: str
    is_findable: bool
    """Whether `full` is in the state folder, where its user's clients find it."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        full = server_token(settings)
        # Derived, so that replicas agree on it without another secret.
        read_only = _given(settings.read_token) or read_only_token(full)
        if read_only == full:
            raise SpecError("FEEDLINE_READ_TOKEN must differ from the full token")
        keep_secret(full)
        keep_secret(read_only)
        return cls(full, read_only, full == stored_token(settings.state))


def read_only_token(full: str) -> str:
    return f"read-{hmac.new(full.encode(), b'read-only', 'sha256').hexdigest()}"


def _given(token: SecretStr | None) -> str:
    return token.get_secret_value().strip() if token else ""


def server_token(settings: Settings) -> str:
    """The token that was set, or else the state folder's, which is made on first use."""
    if token := _given(settings.token):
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
    """Refuses a request or WebSocket that its token does not cover, before anything reads it."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in _OPEN_PATHS or scope.get("signed_in")
        error = None if is_open else self._objection(scope)
        await (refusal(error) if error else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> FeedlineError | None:
        header = Headers(scope=scope).get("authorization", "")
        scheme, _, token = header.encode("latin-1").partition(b" ")
        given = token.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(given, self._tokens.full.encode()):
            return None
        if not hmac.compare_digest(given, self._tokens.read_only.encode()):
            return AuthError(
                "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or set "
                "FEEDLINE_TOKEN for a client. `feedline token` prints it on the server's machine"
            )
        method = scope.get("method", "GET")
        if method in ("GET", "HEAD") or (method == "POST" and _READS.fullmatch(scope["path"])):
            return None
        return AccessError("this token is read-only; sending a spec and deleting need the full one")
