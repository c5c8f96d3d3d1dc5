"""The rules, one a file. Each takes a node and gives its replacement, or None."""
