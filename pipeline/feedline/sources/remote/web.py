"""Files on web servers.

fsspec's HTTP file system can neither vet each redirect nor keep what arrived before a cut, so this
goes to httpx directly.
"""

import html
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import Any
from urllib.parse import urljoin

from feedline.loading import lazy
from feedline.sources.remote import urls
from feedline.sources.remote.store import Fetcher, Store, check_same, patiently
from feedline.sources.status import Status
from feedline_wire import AccessError, RunError, SpecError

httpx = lazy("httpx")

TIMEOUT_SECONDS = 15
_MOST_REDIRECTS = 10
_MOST_PAGE_BYTES = 64 << 20
_LINK = re.compile(r"""<a\s[^<>]{0,1000}?href=["']([^"'?#<>]+)["']""", re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d{1,18})-\d+|\*)/(\d{1,18})")


@cache
def _client(process: int) -> Any:
    """Connections cannot be shared with a forked process."""
    return httpx.Client(
        timeout=TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
    )


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except httpx.InvalidURL as error:
        raise SpecError(f"{url} is not a valid URL: {error}") from None
    except httpx.HTTPError as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


def _status(url: str, answer: Any) -> Status | None:
    if answer.status_code in (404, 410):
        return None
    if answer.url.path.endswith("/") and "html" in answer.headers.get("content-type", ""):
        return Status("folder", place=str(answer.url))
    headers = answer.headers
    if ranged := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
        size = int(ranged[2])
    elif answer.status_code == 200 and "content-length" in headers:
        size = int(headers["content-length"])
    else:
        raise RunError(f"the server does not tell the size of {url}; download the file first")
    return Status("file", size, headers.get("etag") or headers.get("last-modified", ""))


class Web(Store):
    def __init__(self, prefixes: Sequence[str] | None) -> None:
        self._prefixes = prefixes

    def get(self, url: str, span: str | None) -> Any:
        """An answer whose body is not yet read. The caller closes it."""
        client, place = _client(os.getpid()), url
        for _ in range(_MOST_REDIRECTS):
            headers = {"Range": f"bytes={span}"} if span else {}
            answer = client.send(client.build_request("GET", place, headers=headers), stream=True)
            code = answer.status_code
            if code in (200, 206, 404, 410, 416):
                return answer
            answer.close()
            if not answer.has_redirect_location:
                said = f"the server answered {code} {answer.reason_phrase}"
                if code >= 500 or code in (408, 429):
                    raise OSError(said)
                raise AccessError(f"{url} cannot be read: {said}")
            place = urljoin(place, answer.headers["location"])
            try:
                urls.check(place, self._prefixes)
            except AccessError:  # the target may hold a secret, so it is not shown
                raise AccessError(
                    f"{url} redirects outside the URLs that may be read; "
                    "a server's operator allows a prefix with --data"
                ) from None
        raise RunError(f"{url} redirects more than {_MOST_REDIRECTS} times")

    def status(self, url: str) -> Status | None:
        # Not HEAD, which a signed URL does not allow.
        with _reaching(url), closing(self.get(url, "0-0")) as answer:
            if answer.headers.get("content-length") == "1":
                answer.read()  # keeps the connection
            return _status(url, answer)

    def entries(self, folder: str) -> dict[str, Status | None]:
        """What an index page links to, directly below itself."""
        page = bytearray()
        with _reaching(folder), closing(self.get(f"{folder.rstrip('/')}/", None)) as answer:
            for piece in answer.iter_raw():
                page += piece
                if len(page) > _MOST_PAGE_BYTES:
                    raise SpecError(f"the index of {folder} is over {_MOST_PAGE_BYTES >> 20} MiB")
        base = str(answer.url)
        links = (urljoin(base, html.unescape(a)) for a in _LINK.findall(page.decode("latin-1")))
        names = (link[len(base) :].rstrip("/") for link in links if link.startswith(base))
        return dict.fromkeys(name for name in names if name and "/" not in name)

    def fetcher(self, url: str, pinned: Status) -> Fetcher:
        return _Download(self, url, pinned)


class _Body:
    """An open answer, and how far into the file it has come."""

    def __init__(self, answer: Any, position: int) -> None:
        self.answer, self.position = answer, position
        self._pieces, self._held = answer.iter_raw(), b""

    def copy(self, start: int, stop: int, into: list[bytes]) -> None:
        while self.position < stop:
            if not (piece := self._held or next(self._pieces, b"")):
                raise OSError("the answer ended early")
            piece, self._held = piece[: stop - self.position], piece[stop - self.position :]
            if self.position + len(piece) > start:
                into.append(piece[max(start - self.position, 0) :])
            self.position += len(piece)

    def close(self) -> None:
        self._pieces.close()
        self.answer.close()

    def finish(self) -> None:
        """Reads the end of the answer, which keeps its connection for the next."""
        next(self._pieces, None)


class _Download(Fetcher):
    """Where a server ignores ranges, one answer is kept open and read in order."""

    concurrent = False

    def __init__(self, web: Web, url: str, pinned: Status) -> None:
        self._web, self._url, self._pinned = web, url, pinned
        self._whole: _Body | None = None

    def fetch(self, start: int, stop: int) -> bytes:
        pieces: list[bytes] = []

        def progress() -> None:
            before = len(pieces)
            try:
                with _reaching(self._url):
                    self._copy(start + sum(map(len, pieces)), stop, pieces)
            except OSError:
                if len(pieces) == before:  # only tries that bring nothing are counted
                    raise

        while sum(map(len, pieces)) < stop - start:
            patiently(self._url, progress)
        return b"".join(pieces)

    def _copy(self, start: int, stop: int, into: list[bytes]) -> None:
        if self._whole and self._whole.position > start:
            self.close()
        body, self._whole = self._whole or self._open(start, stop), None
        try:
            body.copy(start, stop, into)
            if body.answer.status_code == 200 and not self.concurrent:
                self._whole = body
            else:
                body.finish()
        finally:
            if self._whole is not body:
                body.close()

    def _open(self, start: int, stop: int) -> _Body:
        answer = self._web.get(self._url, f"{start}-{stop - 1}")
        try:
            check_same(_status(self._url, answer), self._pinned)
            if answer.status_code == 200:
                return _Body(answer, 0)
            ranged = _CONTENT_RANGE.fullmatch(answer.headers["content-range"])
            if not (ranged and ranged[1]) or int(ranged[1]) > start:
                raise OSError("the server answered with another range")
        except BaseException:
            answer.close()
            raise
        self.concurrent = True
        return _Body(answer, int(ranged[1]))

    def close(self) -> None:
        body, self._whole = self._whole, None
        if body:
            body.close()
