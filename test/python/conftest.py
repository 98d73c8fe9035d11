"""Finds the built package, also for the process that collects the workers' warnings."""

import sys

import tools

sys.path.insert(0, str(tools.BIN.parent / "python"))
