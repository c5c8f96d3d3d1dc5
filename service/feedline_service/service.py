"""The parts of one server that its endpoints share."""

from dataclasses import dataclass, field

from feedline_service.registry import Registry
from feedline_service.settings import Settings
from feedline_service.stats import RunLog


@dataclass
class Service:
    settings: Settings
    registry: Registry
    log: RunLog = field(default_factory=RunLog)
