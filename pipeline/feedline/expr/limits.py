"""The stated limits on functions. Each is checked before the work or memory is spent."""

from feedline.expr.stopping import check_room
from feedline_wire import SpecError

TEXT_LENGTH = 1_000_000
NESTING = 100
BRANCH_NESTING = 40
OPERATIONS = 20_000
"""Operations on the element, once loops are unrolled."""
BUILD_STEPS = 500_000
"""Steps of the parser or tracer, among them every turn of a loop."""
ITEMS = 1_000_000
"""Items of one list, tuple, dict or range, nested ones included."""
CONSTANT_BYTES = 1 << 28
"""All constants that are computed while a function is built."""
FOLDING_SECONDS = 10
"""Processor time for computing those constants."""
INTEGER_BITS = 4096
ROW_BYTES = 1 << 30
"""One array or string that is made for one element."""
MULTIPLICATIONS = 1 << 32
"""In one matrix product or convolution for one element."""
STEP_BYTES = 1 << 28
"""What one operation makes for a block. Past it, the block is worked on in halves."""
RESULT_BYTES = 1 << 31
"""The results for a block of several rows."""


class Unsupported(SpecError):
    """Valid Python that functions cannot express. A callable that does it runs as opaque."""


class BlockTooLarge(MemoryError):
    """The rows are within the limit one by one, but not together. Give fewer at a time."""


def check_row_bytes(nbytes: float) -> None:
    if nbytes > ROW_BYTES:
        raise ValueError(
            f"the result would take {nbytes / 2**30:.3g} GiB; the limit for one element is "
            f"{ROW_BYTES / 2**30:.3g} GiB (on a server, --max-element-size)"
        )
    check_room(nbytes)


def past_limit(what: str, limit: int, flag: str = "") -> Unsupported:
    raised_by = f" (on a server, {flag})" if flag else ""
    return Unsupported(f"the function has too many {what}; the limit is {limit:,}{raised_by}")
