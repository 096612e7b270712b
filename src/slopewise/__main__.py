"""`python -m slopewise`."""

import sys

from slopewise.cli.main import main

sys.exit(main())
