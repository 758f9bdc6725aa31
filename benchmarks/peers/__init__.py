"""What users would otherwise run, each at the best settings that we found for it."""
