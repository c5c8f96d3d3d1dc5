"""Files that a function names, such as a vocabulary or a tokenizer."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from feedline_wire import SpecError


@dataclass(frozen=True)
class Attachment:
    """Equal for equal contents, so that what is made from a file can be cached by it."""

    sha256: str
    data: bytes = field(compare=False, repr=False)

    fetch: ClassVar[Callable[[str, str], "Attachment"]]
    """Reads a path, or the named file in it if it is a folder. The sources supply it."""


def attached(given: dict[str, Any], parameter: str, in_folder: str) -> Attachment:
    """The file that an argument names.

    Its digest joins the arguments, and so the function's text, its spec and its fingerprint.
    """
    path = given[parameter]
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f"`{parameter}` must be a constant path, found a {type(path).__name__}")
    given[parameter] = path = os.fspath(path)
    found = Attachment.fetch(path, in_folder)
    if given.get("sha256") not in (None, found.sha256):
        raise SpecError(
            f"{path} is not the file that the function was written for: its SHA-256 is "
            f"{found.sha256}; restore the file, or build the pipeline again without `sha256`"
        )
    given["sha256"] = found.sha256
    return found
