"""The parts of one server that its endpoints share."""

import anyio

from feedline_service.admission.auth import Tokens
from feedline_service.admission.draining import Drain
from feedline_service.admission.errands import Errands
from feedline_service.limits import Gate
from feedline_service.monitoring.monitor import Monitor
from feedline_service.pipelines.registry import Registry
from feedline_service.settings import Settings


class Service:
    def __init__(self, settings: Settings, registry: Registry, tokens: Tokens) -> None:
        self.settings, self.registry, self.tokens = settings, registry, tokens
        self.monitor = Monitor()
        self.streams = Gate(settings, "max_streams", "open streams")
        self.requests = Gate(settings, "max_requests", "requests in flight")
        self.uploads = Gate(settings, "max_upload_size", "bytes of specs on their way")
        self.errands = Errands(settings)
        self.drain = Drain(settings.drain_timeout, self.streams)
        self.analyzing = anyio.Lock()
        """A large analysis takes some hundred MB, so they take turns."""
