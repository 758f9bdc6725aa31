"""Files to segments."""
