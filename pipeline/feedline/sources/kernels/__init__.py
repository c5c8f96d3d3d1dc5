"""Byte loops compiled by numba. Importing one of these modules compiles it or loads its cache."""
