"""Clients that read batches from a Feedline server."""
