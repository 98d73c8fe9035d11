# ruff: noqa: F821 (lit defines `config`)
import os
import sys

import lit.formats

config.name = "qopt"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python", "unit"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.qopt_binary_dir, "test")
config.substitutions.append(("%examples", os.path.join(config.qopt_source_dir, "examples")))
config.substitutions.append(("%plugin", os.path.join(config.qopt_binary_dir, "lib/QOptPlugin.so")))
samples = os.path.join(config.test_source_root, "Accuracy", "Inputs", "samples.py")
config.substitutions.append(("%samples", f'"{sys.executable}" "{samples}"'))
for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
    config.environment[name] = os.environ.get(name, "")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.qopt_binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
