"""Scores of perfusion registration: landmark errors, curves and folding."""
