"""Time spent waiting, which both ends of a stream measure."""

from time import perf_counter


class Stopwatch:
    """Runs while anyone is inside it. Another thread may read it at any moment."""

    __slots__ = ("_inside", "_reading")

    def __init__(self) -> None:
        self._inside = 0
        self._reading: tuple[float, float | None] = (0.0, None)  # replaced as a whole

    def start(self) -> None:
        if not self._inside:
            self._reading = (self._reading[0], perf_counter())
        self._inside += 1

    def stop(self, *_: object) -> None:
        self._inside -= 1
        if not self._inside:
            self._reading = (self.seconds, None)

    __enter__, __exit__ = start, stop

    @property
    def seconds(self) -> float:
        """The total so far, including a wait that is still going on."""
        total, since = self._reading
        return total if since is None else total + perf_counter() - since
