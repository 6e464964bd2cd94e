"""From time-enhancement curves to perfusion maps."""
