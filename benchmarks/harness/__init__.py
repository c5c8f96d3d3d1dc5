"""What the three benchmarks share: launching, timing and reporting."""
