"""Compares watermarks on a model: what each finds, and what it costs."""
