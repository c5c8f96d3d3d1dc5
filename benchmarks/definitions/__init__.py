"""What is measured, stated without any of the libraries that are measured."""
