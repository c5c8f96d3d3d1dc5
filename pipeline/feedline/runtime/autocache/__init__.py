"""The automatic cache: results of costly pure work, kept for the whole process."""
