"""The one logger of the pipeline."""

import logging

log = logging.getLogger("featpipe")
