"""The entry points of the command-line tools, which the wheel carries."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn


def run(name: str) -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


qopt = partial(run, "qopt")
opt = partial(run, "qopt-opt")
translate = partial(run, "qopt-translate")
lsp_server = partial(run, "qopt-lsp-server")
