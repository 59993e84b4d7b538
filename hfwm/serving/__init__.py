"""`hfwm serve`: a detection desk with signed results, and `transformers serve` with the mark on."""
