// RUN: qopt-opt %s --kernel-set-target="triple=x86_64 cpu=x86-64-v3" --kernel-expand-math \
// RUN:   | FileCheck %s --implicit-check-not=math.exp --implicit-check-not=remf
// RUN: qopt-opt %s --kernel-set-target="triple=x86_64 cpu=x86-64" --kernel-expand-math \
// RUN:   | FileCheck %s --check-prefix=SSE2 --implicit-check-not=math.floor --implicit-check-not=math.fma

// CHECK-LABEL: @rounding
// CHECK-NEXT:    math.floor
// SSE2-LABEL:  @rounding
// SSE2:          math.copysign
func.func @rounding(%x: vector<4xf32>) -> vector<4xf32> {
  %0 = math.floor %x : vector<4xf32>
  return %0 : vector<4xf32>
}

// CHECK-LABEL: @functions
// CHECK:         math.fma
func.func @functions(%x: f32, %y: f32) -> f32 {
  %0 = math.exp %x : f32
  %1 = arith.remf %0, %y : f32
  return %1 : f32
}
