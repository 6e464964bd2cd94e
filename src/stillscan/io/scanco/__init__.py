"""Scanco's AIM and ISQ files. Their headers are kept byte for byte, so that a file can be written back as it came."""
