"""CSV: `rows` frames and splits, `header` names, `cells` converts and `schema` infers."""
