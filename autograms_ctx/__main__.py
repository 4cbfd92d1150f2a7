"""`python -m autograms_ctx`"""

import sys

from ._cli import main

sys.exit(main())
