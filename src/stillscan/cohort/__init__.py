"""Runs one job on many scans so that nothing is lost: each scan's folder appears whole, once, under its own name."""
