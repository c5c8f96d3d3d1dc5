"""Rewrites a plan so that it runs faster and gives exactly the same elements."""
