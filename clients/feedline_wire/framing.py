"""The fixed bytes of a message: `[header, body]` as a msgpack array of two `bin 32` values."""

import struct
from typing import Any

MEDIA_TYPE = "application/vnd.msgpack"
ALIGNMENT = 64

HEADER_TAG, HEADER_LEAD = b"\x92\xc6", struct.Struct(">2sI")
BODY_TAG, BODY_LEAD = b"\xc6", struct.Struct(">1sI")
MOST_BYTES = 2**32 - 1

# An element's index is always written in eight bytes. Messages of one layout then have one length
# and differ only there and in their bodies, so many can be written or read as one NumPy array.
BEFORE_INDEX = b"\x83\xa4type\xa7element\xa5index\xcf"
AFTER_INDEX = b"\xa5value"
INDEX_START = HEADER_LEAD.size + len(BEFORE_INDEX)
INDEX_STOP = INDEX_START + 8

# An element that is one string: its header after the index, up to the string itself.
BEFORE_STRING: dict[type, bytes] = {
    str: AFTER_INDEX + b"\x93\xa4text\x90\x91",
    bytes: AFTER_INDEX + b"\x93\xa5bytes\x90\x91",
}
NO_BODY = BODY_LEAD.pack(BODY_TAG, 0)

COPIED_BELOW = 1 << 15
"""A smaller array costs less to copy than to send from, or keep in, the memory where it lies."""


def kind_of_strings(items: list[Any]) -> str:
    return "bytes" if items and isinstance(items[0], bytes) else "text"
