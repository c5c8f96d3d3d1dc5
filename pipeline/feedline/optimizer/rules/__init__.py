"""The rules, one a file. Each takes a step and its setting, and gives a replacement or None."""
