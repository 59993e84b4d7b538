"""From texts to p-values."""
