"""Refocus: find the limb's path in the reconstructed scan, and put the measured data back where they belong."""
