"""Perfusion studies with known contrast, motion and noise."""
