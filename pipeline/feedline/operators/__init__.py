"""The operators, a file for each family. Importing this registers them all."""
