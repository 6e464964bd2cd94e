"""Scores motion correction on bone scans: image quality, masks and measures."""
