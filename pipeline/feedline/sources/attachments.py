"""Reads the files that functions name, as confined and pinned as a source's."""

import hashlib
from dataclasses import replace
from functools import lru_cache

from feedline.graph.scope import Scope, current_scope
from feedline.primitives.attachments import Attachment
from feedline.sources.status import Status
from feedline.sources.storage.access import Access
from feedline.sources.storage.listing import Listing, pin_key
from feedline.sources.storage.stored import read_whole
from feedline_wire import SpecError

MOST_BYTES = 1 << 28


def fetch(path: str, in_folder: str) -> Attachment:
    scope = current_scope()
    access = Access(scope)
    if (status := access.status(path)) and status.kind == "folder":
        status = access.status(path := f"{path.rstrip('/')}/{in_folder}")
    if not status or status.kind != "file":
        raise SpecError(
            f"there is no file {path}; give the path of a {in_folder}, or its folder"
            + access.where_relative(path)
        )
    if status.size > MOST_BYTES:
        raise SpecError(f"{path} has {status.size:,} bytes; the limit is {MOST_BYTES:,}")
    found = _read(replace(scope, pins=None), path, access.place_of(path), status)
    if scope.pin(pin_key("attachment", path), lambda: found.sha256) != found.sha256:
        raise SpecError(
            f"{path} has changed since the pipeline was registered; "
            "restore the file, or register the pipeline again"
        )
    return found


# An opaque function asks for its file once for each element.
@lru_cache(maxsize=32)
def _read(scope: Scope, path: str, place: str, status: Status) -> Attachment:
    with scope.active():
        data = read_whole(Listing(path), 0)
    return Attachment(hashlib.sha256(data).hexdigest(), data)


Attachment.fetch = fetch
