"""Pure functions from a job to the steps that it needs."""
