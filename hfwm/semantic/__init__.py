"""Sentences and their meaning: splitting, encoding and centroids."""
