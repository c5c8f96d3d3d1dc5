"""Elements, their specs, and the columnar blocks that carry them."""
