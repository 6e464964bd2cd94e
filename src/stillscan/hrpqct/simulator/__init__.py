"""Rescans a motion-free bone scan while the limb moves."""
