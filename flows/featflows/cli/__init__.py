"""The ``featcore`` command, with a file for each group of commands.

Each command imports what it needs when it runs, so that ``--help`` answers at once.
"""

from featflows.cli.application import app as app
from featflows.cli.application import main as main
