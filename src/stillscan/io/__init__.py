"""Files in and out. Knows nothing of motion."""
