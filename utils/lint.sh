#!/usr/bin/env bash
# Checks the format, the style and the types of all code.
set -euo pipefail
cd "$(dirname "$0")/.."
source utils/setup.sh

install_packages "${BUILD_PACKAGES[@]}" "${LINT_PACKAGES[@]}" git
install_python_packages
build_everything

status=0
git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 clang-format-22 --dry-run -Werror || status=1
.venv/bin/ruff format --check || status=1
.venv/bin/ruff check || status=1
git ls-files -z '*.py' '*.pyi' bench/emucost/emucost ':!test/' | xargs -0 .venv/bin/mypy || status=1
.venv/bin/python utils/tidy.py || status=1
exit $status
