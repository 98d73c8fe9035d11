"""Runs clang-tidy on the C++ sources of a finished build, or on those under the given paths.

Most of clang-tidy's time goes into MLIR's headers, so the files of a folder are checked as one.
A folder that fails, perhaps only since two files use one local name, is checked file by file.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"


def tidy(sources: list[Path], flags: tuple[str, ...]) -> str:
    """Returns the findings in `sources`, or nothing."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=BUILD) as group:
        group.writelines(f'#include "{source}"\n' for source in sources)
        group.flush()
        target = group.name if len(sources) > 1 else str(sources[0])
        command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", target]
        result = subprocess.run(
            [*command, "--", *flags], cwd=BUILD, capture_output=True, text=True, check=False
        )
    if result.returncode == 0:
        return ""
    if len(sources) == 1:
        return result.stdout or result.stderr
    return "".join(tidy([source], flags) for source in sources)


def main() -> int:
    wanted = [Path(path).resolve() for path in sys.argv[1:]] or [ROOT]
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.suffix != ".cpp" or source.is_relative_to(BUILD):
            continue
        if any(source.is_relative_to(path) for path in wanted):
            words = shlex.split(entry["command"])
            groups[source.parent, tuple(words[1 : words.index("-o")])].append(source)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = "".join(pool.map(tidy, groups.values(), [flags for _, flags in groups]))
    print(findings or f"clang-tidy: {sum(map(len, groups.values()))} files are clean")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
