"""A file for each method, and their registry."""
