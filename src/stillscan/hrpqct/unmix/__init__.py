"""Undoes the ESWGAN-GP paper's simulation, with no network.

Its 360° scan measures every direction twice, so within one wedge of the spectrum the image is half the still limb and
half the turned one. Each view there holds an echo of a view a few degrees away, which gives away the wedge and the
pose. The mixture is then solved for the still limb, and SIRT's blur is divided out.
"""
