"""Feedline's server and command line."""

from feedline_service.embedded import serve

__all__ = ["serve"]
