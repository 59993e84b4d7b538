"""Watermarks and training: the Trainer callback, and the test for training on marked text."""
