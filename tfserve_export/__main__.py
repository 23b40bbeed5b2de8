import sys

from tfserve_export.cli import main

sys.exit(main())
