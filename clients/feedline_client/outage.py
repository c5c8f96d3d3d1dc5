"""The time in which a stream has no server: which replica to try, when, and for how long."""

import random
import ssl
import time

from feedline_client.api import IS_IT_RUNNING, Api
from feedline_client.connection import SilenceError
from feedline_client.steps import Steps, Wait
from feedline_client.subscription import Subscription
from feedline_wire import BusyError, TransportError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_jitter = random.SystemRandom()  # the trainer's own `random` must not notice a reconnect


class Outage:
    """Each replica is tried once, and only then comes a pause, or the deadline."""

    def __init__(self, subscription: Subscription, error: OSError, was_streaming: bool) -> None:
        self._subscription = subscription
        silence = subscription.patience if isinstance(error, SilenceError) else 0
        self._give_up = time.monotonic() - silence + subscription.deadline
        self._pause = _FIRST_PAUSE
        self._failures: dict[Api, str] = {}
        self._asked_waits: list[float] = []
        self._distrust = ""
        # A cut alone says nothing against a server: it also cuts readers that stay idle.
        if not was_streaming or isinstance(error, SilenceError | BusyError):
            self.note(error)

    def candidates(self) -> list[Api]:
        return [api for api in self._subscription.candidates() if api not in self._failures]

    def note(self, error: OSError) -> None:
        """The replica that was asked last has failed."""
        self._subscription.replicas.avoid(self._subscription.api)
        self._failures[self._subscription.api] = str(error)
        if isinstance(error, BusyError):
            self._asked_waits.append(error.retry_after)
        elif isinstance(error, ssl.SSLCertVerificationError):
            self._distrust = self._subscription.api.address.why_untrusted(error)

    def wait(self) -> Steps[None]:
        """Returns when the next attempt is due, and raises if there is to be none."""
        if self.candidates():
            return
        causes = "; ".join(f"{api.address}: {cause}" for api, cause in self._failures.items())
        if not self._subscription.replicas.reached:
            raise TransportError(self._distrust or f"no answer from {causes}. {IS_IT_RUNNING}")
        asked = min(self._asked_waits, default=0)
        if (left := self._give_up - time.monotonic()) <= asked:
            raise TransportError(
                "lost the stream, or could not open it, within the deadline of "
                f"{self._subscription.deadline:g} s from {causes}. "
                "If it had begun, its state_dict() resumes it"
            )
        # Spread, so that the ranks of a job do not all come back at once.
        pause = asked + self._pause * _jitter.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._failures, self._asked_waits = {}, []
        yield Wait(min(pause, left))
