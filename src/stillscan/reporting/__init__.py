"""Self-contained HTML reports: ``blocks`` makes the parts and ``page`` puts them together."""
