"""The graph analyzer: the patterns of nodes, and the prefixes, that recur in pipelines."""
