"""Runs a plan: stages on anyio's worker threads, joined by queues under one memory budget."""
