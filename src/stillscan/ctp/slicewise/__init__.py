"""The method of the paper: a multi-scale network for each slice, and a B-spline that fuses the slices."""
