"""Feedline: input pipelines for ML training."""
