"""Decoding strategies for `generate(custom_generate=...)`, and the loop that they share."""
