#!/usr/bin/env bash
# run.sh FOLDER: quantizes the classifier, compiles both versions into FOLDER, and compares them.
set -euo pipefail
here=$(dirname "$0") out=$1
mkdir -p "$out"

qopt quantize "$here/classifier.tflite" --calib "$here/calibration.npz" -o "$out/int8.tflite"
qopt compile "$here/classifier.tflite" --name float32 -o "$out/float32.o"
qopt compile "$out/int8.tflite" --name int8 -o "$out/int8.o"
"${CC:-cc}" -O2 -I"$out" "$here/evaluate.c" "$out/float32.o" "$out/int8.o" -o "$out/evaluate"

echo
"$out/evaluate" "$here/test.bin" "$(wc -c <"$out/float32.o")" "$(wc -c <"$out/int8.o")"
