"""``python -m fastwrap``."""

import sys

from fastwrap._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
