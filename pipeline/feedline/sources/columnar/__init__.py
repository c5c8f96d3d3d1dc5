"""`from_parquet`: Parquet and Arrow files."""
