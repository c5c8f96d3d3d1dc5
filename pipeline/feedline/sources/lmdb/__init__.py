"""LMDB databases."""
