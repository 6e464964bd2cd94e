"""The standard HR-pQCT evaluation: compartments, densities and microarchitecture."""
