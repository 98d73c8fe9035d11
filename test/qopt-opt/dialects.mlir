// RUN: qopt-opt --show-dialects | FileCheck %s

// CHECK: Available Dialects:
// CHECK-SAME: quant
