"""Work that is left out of a plan's sketch, for each rank or for other machines to do."""
