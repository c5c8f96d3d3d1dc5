"""Functions as data: typed expressions, read from lambda text or traced from a callable."""
