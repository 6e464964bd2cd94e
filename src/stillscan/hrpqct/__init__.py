"""Motion correction of HR-pQCT bone scans."""
