"""Tail probabilities, in natural logs so that they never underflow."""
