"""A pipeline's output on disk: `snapshot`, `save` and `load`, which share one file format."""
