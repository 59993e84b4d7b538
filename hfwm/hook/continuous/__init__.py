"""Marking under transformers' continuous batching."""
