"""A job file, its plan, its manifest and its results."""
