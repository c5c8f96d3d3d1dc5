"""From a pattern to a file's bytes, whatever its format."""
