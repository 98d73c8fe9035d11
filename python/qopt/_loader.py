"""Loads the native module so that it binds to its own LLVM.

TensorFlow makes the symbols of another LLVM global, and those would otherwise take precedence.
The allocator must still be the process's, which Allocator.cpp sees to.
"""

import importlib
import os
import sys

_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_DEEPBIND)
try:
    importlib.import_module("._native", __package__)
finally:
    sys.setdlopenflags(_flags)
