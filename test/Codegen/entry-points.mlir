// RUN: qopt-opt %s --kernel-set-target="triple=riscv32 features=+zve32x,+zvl128b" --kernel-plan-arena \
// RUN:   --kernel-lower-buffers | tee %t | FileCheck %s --check-prefix=POINTERS
// RUN: qopt-opt %t --kernel-add-entry-points=name=net | tee %t.entries | FileCheck %s
// RUN: qopt-opt %t.entries --convert-kernel-to-llvm | FileCheck %s --check-prefix=LLVM

// POINTERS: llvm.mlir.global private constant @flags(dense<[1, 0]> : tensor<2xi8>)
// CHECK:    @flags{{.*}} section = ".rodata.net"
memref.global "private" constant @flags : memref<2xi1> = dense<[true, false]>

// CHECK-LABEL: func.func private @kernel
// CHECK-SAME:    %[[BEGIN:[^ ]*]]: index, %[[END:[^ ]*]]: index)
// CHECK:         scf.parallel (%{{.*}}) = (%[[BEGIN]]) to (%[[END]])
// LLVM:        llvm.func internal @kernel(%{{.*}}: !llvm.ptr, %{{.*}}: i32, %{{.*}}: i32)
func.func private @kernel(%to: !llvm.ptr) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %count = arith.constant 100 : index
  scf.parallel (%i) = (%zero) to (%count) step (%one) {
    llvm.store %to, %to : !llvm.ptr, !llvm.ptr
  }
  return
}

// CHECK-LABEL: func.func @net_init
// CHECK:         csrr $0, vlenb
// CHECK-LABEL: func.func @net_run_parallel
// CHECK:         %[[SLOT:.*]] = llvm.getelementptr %arg1[0]
// CHECK:         %[[OUTPUT:.*]] = llvm.load %[[SLOT]]
// CHECK:         call @kernel.dispatch(%[[OUTPUT]], %arg3, %arg4)
// CHECK-LABEL: func.func @net_run(
func.func @main(%x: memref<4xi8>, %y: memref<4xi8> {kernel.output}) {
  %address = builtin.unrealized_conversion_cast %y : memref<4xi8> to !llvm.ptr
  call @kernel(%address) : (!llvm.ptr) -> ()
  return
}

// POINTERS-LABEL: func.func @"second key"(%arg0: !llvm.ptr {kernel.output}, %arg1: !llvm.ptr)
// POINTERS:         llvm.mlir.addressof @flags
// POINTERS:         llvm.load {{.*}} -> i8
// CHECK-LABEL:    func.func @net_run_second_key(
func.func @"second key"(%y: memref<i1> {kernel.output}) {
  %one = arith.constant 1 : index
  %flags = memref.get_global @flags : memref<2xi1>
  %flag = memref.load %flags[%one] : memref<2xi1>
  memref.store %flag, %y[] : memref<i1>
  return
}
