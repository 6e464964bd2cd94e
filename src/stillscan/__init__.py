"""Takes patient motion out of CT."""

__version__ = "0.2.0"
