// RUN: qopt-opt %s --kernel-plan-arena --split-input-file --verify-diagnostics | FileCheck %s

// State comes first, and the third buffer takes the place of the first.
// CHECK:       kernel.arena_bytes = 320 : i64, kernel.state_bytes = 64 : i64
// CHECK-LABEL: @chain
// CHECK-SAME:    %[[ARENA:[^ ]*]]: memref<?xi8>)
// CHECK:         memref.view %[[ARENA]][%c64]
// CHECK:         memref.view %[[ARENA]][%c192]
// CHECK:         memref.view %[[ARENA]][%c64_{{.*}}]
// CHECK:       @init({{.*}} attributes {kernel.init}
// CHECK:         %[[STATE:.*]] = memref.view %arg0[%c0]
// CHECK:         %[[THREE:.*]] = arith.constant 3 : i8
// CHECK:         linalg.fill ins(%[[THREE]] : i8) outs(%[[STATE]] :
memref.global "private" @state : memref<10xi8> = dense<3>
func.func @chain(%x: memref<128xi8>, %y: memref<128xi8>) {
  %a = memref.alloc() : memref<128xi8>
  %b = memref.alloc() : memref<128xi8>
  %c = memref.alloc() : memref<128xi8>
  memref.copy %x, %a : memref<128xi8> to memref<128xi8>
  memref.copy %a, %b : memref<128xi8> to memref<128xi8>
  memref.copy %b, %c : memref<128xi8> to memref<128xi8>
  memref.copy %c, %y : memref<128xi8> to memref<128xi8>
  return
}

// -----

// A buffer from outside a loop is live for all of it, not just until its use.
// CHECK: kernel.arena_bytes = 128 : i64
func.func @loop(%x: memref<64xi8>, %y: memref<64xi8>, %n: index) {
  %outer = memref.alloc() : memref<64xi8>
  memref.copy %x, %outer : memref<64xi8> to memref<64xi8>
  scf.for %i = %n to %n step %n {
    memref.copy %outer, %y : memref<64xi8> to memref<64xi8>
    %inner = memref.alloc() : memref<64xi8>
    memref.copy %y, %inner : memref<64xi8> to memref<64xi8>
  }
  return
}

// -----

// expected-error @below {{needs an arena of 2147483648 bytes, which is too large for its target}}
module attributes {kernel.target = #kernel.target<"riscv32", "generic-rv32", "">} {
  func.func @huge() {
    %all = memref.alloc() : memref<536870912xf32>
    return
  }
}
