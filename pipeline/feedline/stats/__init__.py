"""Aggregators: where the statistics stages of a pipeline record what passes them."""
