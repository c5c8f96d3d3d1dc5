"""The commands of `feedline` that do more than call a server, and what all commands share."""
