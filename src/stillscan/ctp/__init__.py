"""Motion correction of myocardial CT perfusion series."""
