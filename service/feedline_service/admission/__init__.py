"""Whether a request is taken on, and for how long: tokens, draining and time limits."""
