"""Marks that other systems write, for detection only."""
