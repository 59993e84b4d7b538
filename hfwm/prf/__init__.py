"""Keyed pseudorandom numbers."""
