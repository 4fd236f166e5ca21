import sys

from headlight.cli import main

sys.exit(main())
