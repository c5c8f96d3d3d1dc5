"""The size of a node's blocks: small at first, so the first batch comes at once, then efficient."""

BLOCK_BYTES = 1 << 21
BLOCK_SECONDS = 0.02
MOST_ROWS = 1 << 16
_FIRST_ROWS = 1
_GROWTH = 8


class Pace:
    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or MOST_ROWS
        """No block should have more rows than this."""
        self.rows = _FIRST_ROWS
        """The size for the next block."""

    def record(self, rows: int, nbytes: int, seconds: float = 0.0) -> None:
        """Learns from a block that was made from `rows` rows."""
        load = max(nbytes / BLOCK_BYTES, seconds / BLOCK_SECONDS, 1e-9)
        if load > 1 or rows >= self.rows:
            self.rows = max(1, min(int(rows / load), rows * _GROWTH, self.limit))
        else:  # a short block says little about a long one, whose fixed costs weigh less
            self.rows = max(self.rows, min(int(rows / load), rows * _GROWTH, self.limit))
