"""Runs clang-tidy on the C++ sources of a finished build, or on those under the given paths.

Most of clang-tidy's time goes into MLIR's headers, so the files of a folder are checked as one
translation unit. Files that use the same local name go into different ones.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"


def run_on_group(sources: list[Path], before: list[str], after: list[str]) -> tuple[int, str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=BUILD) as group:
        group.writelines(f'#include "{source}"\n' for source in sources)
        group.flush()
        result = subprocess.run(
            [*before, group.name, *after], cwd=BUILD, capture_output=True, text=True, check=False
        )
    return result.returncode, result.stdout + result.stderr


def partition(sources: list[Path], command: tuple[str, ...]) -> list[list[Path]]:
    """Splits `sources` into groups that compile."""
    if len(sources) == 1:
        return [sources]
    check = [*command, "-fsyntax-only", "-fno-spell-checking", "-ferror-limit=100", "-w"]
    status, errors = run_on_group(sources, check, [])
    if status == 0:
        return [sources]
    blamed = set(re.findall(r"^(.+?):\d+:\d+: error", errors, re.MULTILINE))
    apart = [source for source in sources[1:] if str(source) in blamed] or sources[1::2]
    rest = [source for source in sources if source not in apart]
    return partition(rest, command) + partition(apart, command)


def tidy(sources: list[Path], command: tuple[str, ...]) -> str:
    """Returns the findings in `sources`, or nothing."""
    tool = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    flags = ["--", *command[1:], "-w"]
    results = [run_on_group(group, tool, flags) for group in partition(sources, command)]
    return "".join(text for status, text in results if status)


def main() -> int:
    wanted = [Path(path).resolve() for path in sys.argv[1:]] or [ROOT]
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    tracked = {ROOT / name for name in listing.split("\0")}
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        # The build also compiles generated files, and nanobind from a Python environment.
        if source.suffix != ".cpp" or source not in tracked:
            continue
        if any(source.is_relative_to(path) for path in wanted):
            words = shlex.split(entry["command"])
            groups[source.parent, tuple(words[: words.index("-o")])].append(source)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = "".join(pool.map(tidy, groups.values(), [command for _, command in groups]))
    print(findings or f"clang-tidy: {sum(map(len, groups.values()))} files are clean")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
