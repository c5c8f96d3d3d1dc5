"""What `feedline peek` prints."""

import codecs
import glob
import json
import re
import sys
import textwrap
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from feedline.elements.tree import Tree, map_tree
from feedline.graph.scope import Scope
from feedline.sources.remote import urls
from feedline.sources.storage.compression import HEAD_BYTES
from feedline.sources.tables.targets import Table
from feedline_service.commands.formats import is_named_like_data
from feedline_service.commands.starters import recognise
from feedline_service.commands.terminal import printable, say, show
from feedline_service.settings import Settings

_MSGPACK_SPEC = re.compile(rb"[\x81-\x84](\xa4name|\xa5steps|\xa7options|\xa7version)")


def place_of_data(target: str, settings: Settings) -> str | None:
    """The absolute path or URL that the target stands for; None for a spec file, name or id."""
    if urls.is_url(target):
        return target
    for base in (Path.cwd(), *(root for root in settings.data[:1] if isinstance(root, Path))):
        path = base / Path(target).expanduser()
        if path.is_dir() or (path.is_file() and not _holds_spec(path)):
            return str(path)
        if path.exists():
            return None
        if next(glob.iglob(str(path), recursive=True), None):  # noqa: PTH207
            return str(path)
    is_path = any(mark in target for mark in "/*?[{") or is_named_like_data(target)
    return str(path) if is_path else None


def _holds_spec(path: Path) -> bool:
    """Whether a file is meant as a spec, even a faulty one."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8).strip()
    if _MSGPACK_SPEC.match(head):
        return True
    first, _, rest = head.partition(b"\n")
    is_json_lines = bool(rest) and _is_object(first)
    is_spec = b'"steps"' in head or (path.suffix == ".json" and not _is_object(first))
    return head.startswith(b"{") and is_spec and not is_json_lines and path.suffix != ".jsonl"


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def show_first(element_spec: Tree, elements: Iterable[Any], count: int) -> None:
    show(element_spec)
    for element in islice(elements, count):
        show(map_tree(_brief, element))


def _brief(leaf: Any) -> Any:
    """Escaped bytes tell little beyond their format."""
    is_binary = isinstance(leaf, bytes) and len(leaf) > 64 and not leaf.isascii()
    return leaf[:24] + b"... (%d bytes)" % len(leaf) if is_binary else leaf


def show_data(
    place: str, settings: Settings, count: int, table: str | None, spec_only: bool
) -> None:
    """The user named the place, so nothing confines it."""
    with Scope(state=settings.state).active():
        starter, dataset = recognise(place, table)
    if starter.warning:
        print(printable(starter.warning), file=sys.stderr)
    if isinstance(dataset.node, Table) and (names := dataset.node.unfillable):
        mend = json.dumps({"defaults": dict.fromkeys(names, -1)})[1:-1]
        warning = (
            f"warning: rows with a gap in {', '.join(names)} will fail; add {mend} or the like"
        )
        print(printable(warning), file=sys.stderr)
    if spec_only:
        print(starter.spec)
        return
    size = dataset.cardinality()
    say(f"{place}: {starter.title}" + f", {size:,} element{'s' * (size != 1)}" * (size >= 0))
    if classes := getattr(dataset, "class_names", None):
        say(f"Classes ({len(classes):,}): {textwrap.shorten(', '.join(classes), 400)}")
    say("\nElement spec and first elements:")
    try:
        show_first(dataset.element_spec, dataset, count)
    finally:  # after a bad row too: the error may name an argument to add to it
        say(f"\nStarter spec:\n{starter.spec}")
