import sys

from wpjax.cli import main

sys.exit(main())
