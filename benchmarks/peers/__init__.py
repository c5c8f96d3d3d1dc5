"""The tuned programs of other libraries. They run in an environment of their own."""
