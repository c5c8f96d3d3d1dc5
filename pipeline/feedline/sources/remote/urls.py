"""Which URLs name files, and whether one lies under a prefix that an operator allowed."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from feedline_wire import AccessError

EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
"""The object stores' schemes, each with the extra that installs its fsspec package."""
WEB = ("http", "https")
SCHEMES = (*EXTRAS, *WEB)

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_ROOT = re.compile(rf"(?:{'|'.join(SCHEMES)})://(?:\[[\da-fA-F:]+\]|[^/?#\\*\[\s])+(?=/|$)")
_CHAINED = re.compile(r"::[\w+.-]+://")
# Servers differ in what they take for a step up, so every spelling of one is refused.
_CLIMBING = re.compile(r"[/\\]\.\.?\s*(?:[/\\;?#]|$)|[\x00-\x1f]")


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def is_web(url: str) -> bool:
    return url.partition("://")[0] in WEB


def root_of(url: str) -> str:
    """The scheme with the host or bucket."""
    root = _ROOT.match(url)
    if root is None or _CHAINED.search(url):
        raise AccessError(
            f"{url} is not a URL that can be read: give one host or bucket, with no chaining, "
            f"after one of {', '.join(f'{scheme}://' for scheme in SCHEMES)}; "
            "a local file is given as a path"
        )
    return root[0]


def as_prefix(url: str) -> str:
    """A URL as an operator gave it, in the form that `check` takes."""
    root_of(url)
    if _climbs(url) or "?" in url or "#" in url:
        raise AccessError(f"{url} cannot be a prefix: it holds '..', '?' or '#'")
    return url.rstrip("/")


def check(url: str, prefixes: Iterable[str] | None) -> None:
    """Refuses a URL that is not under one of the prefixes. None allows any."""
    root_of(url)
    if prefixes is None:
        return
    place = url.partition("?")[0] if is_web(url) else url
    if _climbs(place) or not f"{place}/".startswith(tuple(f"{p}/" for p in prefixes)):
        raise AccessError(
            f"{url} leads outside the URLs that the server may read; "
            "its operator allows a prefix with --data"
        )


def _climbs(url: str) -> bool:
    for _ in range(3):
        url = unquote(url)
    return unquote(url) != url or _CLIMBING.search(url) is not None
