"""``python -m stillscan``, which is also how ``torchrun -m stillscan`` starts the command."""

from stillscan.cli import main

raise SystemExit(main())
