"""The entry points of the command-line tools, which the wheel carries."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn


def run(name: str) -> NoReturn:
    folder = Path(__file__).resolve().parent / "bin"
    # Where there is no /proc, as in a chroot, the loader cannot find the tool's folder by itself.
    os.execve(folder / name, [name, *sys.argv[1:]], os.environ | {"LD_ORIGIN_PATH": str(folder)})


qopt = partial(run, "qopt")
opt = partial(run, "qopt-opt")
translate = partial(run, "qopt-translate")
lsp_server = partial(run, "qopt-lsp-server")
