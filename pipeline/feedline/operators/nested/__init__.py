"""Datasets as values: making them inside functions, and the steps that make or read them."""

from feedline.operators.nested import flattening, grouping, interleaving, windows  # noqa: F401
