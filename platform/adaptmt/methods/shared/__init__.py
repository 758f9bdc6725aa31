"""The steps and the planning that several methods share."""
