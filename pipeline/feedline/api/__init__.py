"""What users call: `Dataset`, specs, plans and iterators."""
