"""`python -m tofgesture_ros` is the `tofgesture` command."""

import sys

from tofgesture_ros.cli import main

sys.exit(main())
