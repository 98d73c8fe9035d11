// RUN: qopt-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a shift in [-31, 30], but got 5 and 31}}
module attributes {qint.scale = #qint.scale<5, 31>} {}

// -----

func.func @rescale_c1(%x: i32) {
  // expected-error @+1 {{C1: expected an i64 multiplier}}
  %0 = qint.rescale floating %x, %x, %x : (i32, i32, i32) -> i32
  return
}

// -----

func.func @rescale_c2(%x: i64, %m: i32) {
  // expected-error @+1 {{C2: single rounding takes an i32 value}}
  %0 = qint.rescale single %x, %m, %m : (i64, i32, i32) -> i32
  return
}

// -----

func.func @requantize_c1(%x: i8) {
  // expected-error @+1 {{C1: zero point 128 is not a code of 'i8'}}
  %0 = qint.requantize %x {input_zero_point = 128 : si32, scale = #qint.scale<1, 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32} : (i8) -> i16
  return
}

// -----

func.func @mul_c1(%x: i8) {
  // expected-error @+1 {{C1: min 2 is above max 1}}
  %0 = qint.mul %x, %x {lhs_zero_point = 0 : si32, rhs_zero_point = 0 : si32, scale = #qint.scale<1, 0>,
      output_zero_point = 0 : si32, min = 2 : si32, max = 1 : si32} : (i8, i8) -> i8
  return
}

// -----

func.func @add_c2(%x: i8) {
  // expected-error @+1 {{C2: expected a scale in [0, 1/2]}}
  %0 = qint.add %x, %x {lhs_zero_point = 0 : si32, rhs_zero_point = 0 : si32,
      lhs_scale = #qint.scale<1073741825, 0>, rhs_scale = #qint.scale<1, 0>, output_scale = #qint.scale<1, 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32} : (i8, i8) -> i8
  return
}

// -----

func.func @lookup_c1(%x: i8) {
  // expected-error @+1 {{C1: expected 256 entries, but got 2}}
  %0 = qint.lookup %x {table = array<i8: 1, 2>} : i8
  return
}

// -----

func.func @quantize_c1(%x: f32) {
  // expected-error @+1 {{C1: expected a positive, finite scale}}
  %0 = qint.quantize %x {scale = 0.0 : f32, zero_point = 0 : si32} : (f32) -> i8
  return
}

// -----

func.func @conv_c2(%x: tensor<1x1x1x3xi8>, %w: tensor<1x1x1x2xi8>, %b: tensor<1xi32>) {
  // expected-error @+1 {{C2: weights 'tensor<1x1x1x2xi8>' do not take}}
  %0 = qint.conv %x, %w, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0>, multipliers = array<i64: 1>, shifts = array<i32: 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32}
      : (tensor<1x1x1x3xi8>, tensor<1x1x1x2xi8>, tensor<1xi32>) -> tensor<1x1x1x1xi8>
  return
}

// -----

func.func @conv_c3(%x: tensor<1x1x1x1xi8>, %b: tensor<1xi32>) {
  // expected-error @+1 {{C3: expected 1 output channels, but got 2}}
  %0 = qint.conv %x, %x, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0>, multipliers = array<i64: 1, 1>, shifts = array<i32: 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32}
      : (tensor<1x1x1x1xi8>, tensor<1x1x1x1xi8>, tensor<1xi32>) -> tensor<1x1x1x1xi8>
  return
}

// -----

func.func @conv_c4(%x: tensor<1x1x1x1xi8>, %b: tensor<1xi64>) {
  // expected-error @+1 {{C4: multiplier 1 with shift 15 is out of range}}
  %0 = qint.conv %x, %x, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0>, multipliers = array<i64: 1>, shifts = array<i32: 15>,
      rounding = #qint.rounding<wide>, output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32}
      : (tensor<1x1x1x1xi8>, tensor<1x1x1x1xi8>, tensor<1xi64>) -> tensor<1x1x1x1xi8>
  return
}

// -----

func.func @pool_c2(%x: tensor<1x1x1x1xi8>) {
  // expected-error @+1 {{C2: the batch or the channels change}}
  %0 = qint.max_pool %x {window = array<i64: 1, 1>, strides = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      min = 0 : si32, max = 1 : si32} : (tensor<1x1x1x1xi8>) -> tensor<1x1x1x2xi8>
  return
}

// -----

func.func @pool_c3(%x: tensor<1x1x1x1xi8>) {
  // expected-error @+1 {{C3: a window lies outside the image}}
  %0 = qint.average_pool %x {window = array<i64: 1, 1>, strides = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      min = 0 : si32, max = 1 : si32} : (tensor<1x1x1x1xi8>) -> tensor<1x2x1x1xi8>
  return
}

// -----

func.func @sum_c2(%x: tensor<2x3xi8>) {
  // expected-error @+1 {{C2: expected increasing axes of the input}}
  %0 = qint.sum %x {axes = array<i64: 1, 0>, input_zero_point = 0 : si32, scale = #qint.scale<1, 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32} : (tensor<2x3xi8>) -> tensor<i8>
  return
}

// -----

func.func @sum_c3(%x: tensor<2x3xi8>) {
  // expected-error @+1 {{C3: expected 'tensor<2xi8>', but got 'tensor<3xi8>'}}
  %0 = qint.sum %x {axes = array<i64: 1>, input_zero_point = 0 : si32, scale = #qint.scale<1, 0>,
      output_zero_point = 0 : si32, min = 0 : si32, max = 1 : si32} : (tensor<2x3xi8>) -> tensor<3xi8>
  return
}

// -----

func.func @softmax_c1(%x: tensor<2xi16>) {
  // expected-error @+1 {{C1: expected an axis, and a result no narrower than the input}}
  %0 = qint.softmax %x {scale = #qint.scale<1, 0>} : (tensor<2xi16>) -> tensor<2xi8>
  return
}
