"""Signed results, and the keys that sign them. Nothing here needs torch or a watermark."""
