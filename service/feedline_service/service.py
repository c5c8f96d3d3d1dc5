"""The parts of one server that its endpoints share."""

from dataclasses import dataclass, field

from feedline_service.monitoring.monitor import Monitor
from feedline_service.registry import Registry
from feedline_service.settings import Settings


@dataclass
class Service:
    settings: Settings
    registry: Registry
    monitor: Monitor = field(default_factory=Monitor)
