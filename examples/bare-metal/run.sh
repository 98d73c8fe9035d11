#!/usr/bin/env bash
# run.sh MODEL FOLDER: compiles an integer model for a 32-bit RISC-V core with Zve32x, links it
# with no library at all, and runs its self-test on QEMU's `virt` board.
set -euo pipefail
here=$(dirname "$0") model=$1 out=$2
mkdir -p "$out"

qopt compile "$model" --target riscv32-none-elf --features=+zve32x,+zvl128b \
  --name net --self-test -o "$out/net.o"
clang-22 --target=riscv32-none-elf -march=rv32imac_zve32x -O1 -fno-vectorize -ffreestanding \
  -nostdlib -fuse-ld=lld -T "$here/virt.ld" \
  "$here/board.c" "$out/net_test.c" "$out/net.o" -o "$out/net.elf"
timeout 60 qemu-system-riscv32 -M virt -cpu rv32,v=true,vext_spec=v1.0,vlen=128,elen=32 \
  -bios none -nographic -monitor none -nic none -kernel "$out/net.elf" </dev/null
