"""The registered pipelines: building them, analyzing them, and their workers on Ray."""
