"""What all tables share: their types, the rule for gaps, and the way from Arrow to columns."""
