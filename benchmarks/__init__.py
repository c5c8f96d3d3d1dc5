"""Feedline beside its peers: whole workloads, single operators and opaque functions."""
