// RUN: qopt-opt %s --kernel-set-target="triple=aarch64-linux-gnu" --kernel-emit-loops --cse | FileCheck %s
// RUN: qopt-opt %s --kernel-set-target="triple=aarch64-linux-gnu" --kernel-emit-loops=reference \
// RUN:   | FileCheck %s --check-prefix=PLAIN --implicit-check-not=vector

// The two loops merge, and the last vector steps back rather than past the end.
// CHECK-LABEL: @map
// CHECK:         scf.for %[[I:.*]] = %c0 to %c304 step %c16
// CHECK:           arith.minsi %[[I]], %c284
// CHECK:           arith.negf %{{.*}} : vector<16xf32>
// CHECK-NOT:     arith.negf
// PLAIN-LABEL: @map
// PLAIN:         scf.for
// PLAIN:           scf.for
func.func @map(%x: memref<10x30xf32>, %y: memref<10x30xf32>) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                  iterator_types = ["parallel", "parallel"]}
      ins(%x : memref<10x30xf32>) outs(%y : memref<10x30xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  }
  return
}

// In place, no element may be computed twice, so the end is a partial vector.
// CHECK-LABEL: @in_place
// CHECK:         llvm.store %{{.*}} : vector<16xf32>
// CHECK:         llvm.store %{{.*}} : vector<3xf32>
func.func @in_place(%x: memref<19xf32>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%x : memref<19xf32>) {
  ^bb0(%a: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  }
  return
}

// CHECK-LABEL: @row_sums
// CHECK:         scf.for {{.*}} -> (vector<16xi32>)
// CHECK:         vector.reduction <add>
func.func @row_sums(%x: memref<3x256xi32>, %y: memref<3xi32>) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
                  iterator_types = ["parallel", "reduction"]}
      ins(%x : memref<3x256xi32>) outs(%y : memref<3xi32>) {
  ^bb0(%a: i32, %out: i32):
    %r = arith.addi %out, %a : i32
    linalg.yield %r : i32
  }
  return
}

// Six rows share each vector of the right-hand side.
// CHECK-LABEL:   @product
// CHECK:           scf.for {{.*}} -> (vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>, vector<16xf32>)
// CHECK:             llvm.load {{.*}} -> vector<16xf32>
// CHECK-NOT:         llvm.load {{.*}} -> vector
// CHECK-COUNT-6:     arith.addf {{.*}} fastmath<contract>
func.func @product(%a: memref<12x40xf32>, %b: memref<40x32xf32>, %c: memref<12x32xf32>) {
  linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                                   affine_map<(m, n, k) -> (m, n)>],
                  iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : memref<12x40xf32>, memref<40x32xf32>) outs(%c : memref<12x32xf32>) {
  ^bb0(%x: f32, %y: f32, %out: f32):
    %m = arith.mulf %x, %y : f32
    %r = arith.addf %out, %m : f32
    linalg.yield %r : f32
  }
  return
}

// The row is the same in all lanes, so this needs no gather.
// CHECK-LABEL: @gather_rows
// CHECK-NOT:     gather
// CHECK:         llvm.load {{.*}} -> vector<64xi8>
func.func @gather_rows(%table: memref<100x64xi8>, %rows: memref<5xi32>, %y: memref<5x64xi8>) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                  iterator_types = ["parallel", "parallel"]}
      ins(%rows : memref<5xi32>) outs(%y : memref<5x64xi8>) {
  ^bb0(%a: i32, %out: i8):
    %row = arith.index_cast %a : i32 to index
    %column = linalg.index 1 : index
    %r = memref.load %table[%row, %column] : memref<100x64xi8>
    linalg.yield %r : i8
  }
  return
}
