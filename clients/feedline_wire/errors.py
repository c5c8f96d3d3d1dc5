"""Every error that Feedline raises on purpose, under one root."""


class FeedlineError(Exception):
    """The root of Feedline's errors."""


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
