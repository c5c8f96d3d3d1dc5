"""From a run to a reader's socket."""
