"""The library's one logger."""

import logging

logger = logging.getLogger("autograms_ctx")
