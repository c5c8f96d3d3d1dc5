"""From a plan's one stream to each of its readers."""
