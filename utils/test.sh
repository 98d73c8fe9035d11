#!/usr/bin/env bash
# Builds qopt and runs all of its tests. Ends with each test runner's totals.
set -euo pipefail
cd "$(dirname "$0")/.."
source utils/setup.sh

install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
install_python_packages
build_everything

status=0
build/test/unit/qopt-unit-tests --gtest_brief=1 2>&1 | tee build/unit.log || status=1
/usr/lib/llvm-22/bin/lit -sv build/test 2>&1 | tee build/lit.log || status=1
.venv/bin/pytest --numprocesses=auto --dist=loadfile 2>&1 | tee build/pytest.log || status=1

echo
grep -E '^\[(=+| +PASSED +| +FAILED +)\] [0-9]' build/unit.log
sed -n '/^Total Discovered Tests/,$p' build/lit.log
tail -n 1 build/pytest.log
exit $status
