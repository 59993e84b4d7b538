"""Pseudorandom functions (PRFs): from a key, a context and a token to a random-looking value."""
