"""Takes patient motion out of CT."""

__version__ = "0.3.1"
