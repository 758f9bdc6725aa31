"""Nearest-neighbour translation: datastores, indexes and mixing."""
