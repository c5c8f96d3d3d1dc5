"""Every error that Feedline raises on purpose, under one root."""

from feedline_wire.hiding import hidden


class FeedlineError(Exception):
    """The root of Feedline's errors."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(hidden(arg) if isinstance(arg, str) else arg for arg in args))


class SpecError(FeedlineError, ValueError):
    """A pipeline, or a request about one, is wrong in a way that is known before it runs."""


class DataError(FeedlineError):
    """One element failed because of what the data holds. `ignore_errors` drops only these."""


class RunError(FeedlineError):
    """A run could not go on: I/O, memory or a worker failed, or an assertion did not hold."""


class CheckpointError(FeedlineError, ValueError):
    """A checkpoint is malformed, or belongs to another pipeline or other data."""


class AccessError(FeedlineError):
    """A path or function lies outside what the server's operator allowed."""


class AuthError(FeedlineError):
    """The token is missing or wrong."""


class NotFoundError(FeedlineError, LookupError):
    """No pipeline has this id or name."""


class TransportError(FeedlineError, ConnectionError):
    """The server could not be reached, or a stream stopped before its end."""


class BusyError(TransportError):
    """The server cannot take a request now, and may after `retry_after` seconds."""

    retry_after = 1.0


class TooLargeError(SpecError):
    """A request is past one of the server's stated limits."""


def error_name(error: FeedlineError) -> str:
    """The name under which an error travels: that of its nearest class in this module."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == __name__)


def error_named(name: object, message: object) -> FeedlineError:
    """The error that travelled under this name."""
    kind = globals().get(str(name))
    known = isinstance(kind, type) and issubclass(kind, FeedlineError)
    error: FeedlineError = kind(message) if kind and known else FeedlineError(message)
    return error
