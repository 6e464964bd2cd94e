"""ESWGAN-GP (Sadik et al.), the models that its paper compares it with, and their training."""
