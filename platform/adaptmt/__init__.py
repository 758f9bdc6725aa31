"""Teach a Hugging Face translation model new domains."""
