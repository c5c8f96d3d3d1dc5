"""The Feedline server and its command line."""
