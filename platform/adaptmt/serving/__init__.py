"""A finished system, away from its job: choosing it, translating with it, and exporting it."""
