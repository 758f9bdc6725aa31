"""Jobs, the steps that they are planned into, and the store that keeps the steps."""
