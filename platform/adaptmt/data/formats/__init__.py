"""A reader for each format that holds pairs."""
