"""Sweeps: a job, a space of settings for it, and the trials between them."""
