"""Beam search and sampling over an incremental decoder."""
