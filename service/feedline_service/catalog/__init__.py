"""What servers keep across restarts: pipelines by id, and the names that point to them."""

from feedline_service.catalog.catalog import Catalog, Registration, Stored
from feedline_service.catalog.sqlite import catalog_files

__all__ = ["Catalog", "Registration", "Stored", "catalog_files"]
