import sys

from pyworkq._cli import main

if __name__ == "__main__":
    sys.exit(main())
