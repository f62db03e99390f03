"""Importing this loads what a run's workers need, in the process that they are forked from."""

from importlib import import_module

from featcore._base import importing_much

with importing_much():
    import_module("featpipe._run.job")
    import_module("distributed.nanny")
