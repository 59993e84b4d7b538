"""Traces: one answer, generated with every step on record, and then detected."""
