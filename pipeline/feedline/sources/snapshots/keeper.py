"""One snapshot: whether it is on disk and current, and the attempt to put it there."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from feedline.elements.block import Block
from feedline.graph.context import Context
from feedline.graph.pace import CHUNK_BYTES
from feedline.graph.scope import Scope
from feedline.sources.snapshots.archive import Archive
from feedline.sources.snapshots.layout import Layout
from feedline.sources.snapshots.manifest import Unreadable
from feedline.sources.snapshots.store import Store
from feedline.sources.snapshots.writing import Draft
from feedline.sources.status import check_spare, retried
from feedline.sources.storage.access import Access
from feedline.sources.storage.listing import Listing
from feedline_wire import RunError, SpecError

SHOWN = "the snapshot"
_PATIENCE_SECONDS = 0.1

logger = logging.getLogger("feedline.snapshots")


class Keeper:
    """Any process may add or delete the file at any time, so each use looks for it again."""

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key, self.path = store, key, store.path(key)
        self._opened: tuple[Any, Archive] | None = None
        self._filling = threading.Lock()

    def _stamp(self) -> Any:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def archive(self, scope: Scope) -> Archive | None:
        """As `current`, but it takes the word of an earlier call about those files."""
        opened = self._opened
        return opened[1] if opened and opened[0] == self._stamp() else self.current(scope)

    def _open(self) -> Archive | None:
        stamp, opened = self._stamp(), self._opened
        if opened and opened[0] == stamp:
            return opened[1]
        self._opened = None
        if stamp is None:
            return None
        try:
            with Scope().active():  # no pipeline may name the state folder, but this step keeps it
                archive = Archive(Listing(str(self.path)), SHOWN)
        except (RunError, SpecError) as error:
            self._discard(stamp, error)
            return None
        self._opened = stamp, archive
        return archive

    def current(self, scope: Scope) -> Archive | None:
        """The archive, unless a file that a function opened for it has changed since."""
        if (archive := self._open()) and archive.manifest.files:
            access = Access(scope)
            for path, *recorded in archive.manifest.files:
                status = retried(path, partial(access.status, path))
                if status is None or [status.size, status.version] != recorded:
                    self.give_up(archive, Unreadable(f"{path} has changed"))
                    return None
        return archive

    def give_up(self, archive: Archive, error: RunError) -> bool:
        """After a failure to read: whether the file is out of the way, to be made again."""
        opened = self._opened
        return opened is None or opened[1] is not archive or self._discard(opened[0], error)

    def _discard(self, stamp: Any, error: Exception) -> bool:
        if self._stamp() != stamp:
            return True
        if not isinstance(error, Unreadable):
            return False
        logger.warning("snapshot %s will be made again: %s", self.key, str(error).split(";")[0])
        self._opened = None
        with contextlib.suppress(OSError):
            self.store.delete(self.key)
        return True

    @contextlib.contextmanager
    def filling(self, ctx: Context) -> Iterator[None]:
        """Lets one thread at a time make the file that they all wait for."""
        while not self._filling.acquire(timeout=_PATIENCE_SECONDS):
            ctx.check_cancelled()
        try:
            yield
        finally:
            self._filling.release()


class Recording:
    """Writes one pass beside the stream. A failure to write ends it, and leaves the stream alone.

    Every pass writes a draft of its own, so that none waits for a reader that has paused. The
    first to finish wins, and the others stop writing.
    """

    def __init__(self, keeper: Keeper, layout: Layout, steps: list[str]) -> None:
        self._keeper = keeper
        self._draft: Draft | None = None
        self.files: dict[str, list[Any]] = {}
        self.failure: str | None = None
        self._unchecked = 0
        with self._writing():
            keeper.store.create()
            self._draft = Draft(keeper.path, layout, steps)

    def depends_on(self, listing: Listing) -> None:
        """Notes the files of a source that a function made, which no fingerprint covers."""
        for file in zip(listing.paths, listing.sizes, listing.versions, strict=True):
            self.files[file[0]] = list(file)

    def add(self, block: Block) -> None:
        if self._draft:
            with self._writing():
                self._unchecked += block.nbytes + len(block)
                if self._unchecked > CHUNK_BYTES:
                    check_spare(self._keeper.path.parent, self._unchecked)
                    self._unchecked = 0
                self._draft.add(block)
                if self._keeper.path.exists():
                    self.close()

    def finish(self) -> None:
        if self._draft:
            with self._writing(), contextlib.suppress(FileExistsError):
                self._draft.publish(list(self.files.values()))
            self.close()

    def close(self) -> None:
        draft, self._draft = self._draft, None
        if draft:
            draft.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.close()
            self.failure = error.strerror or str(error)
            folder = self._keeper.store.folder
            logger.warning("a snapshot could not be written to %s: %s", folder, self.failure)
