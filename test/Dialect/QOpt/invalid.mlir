// RUN: qopt-opt %s --split-input-file --verify-diagnostics

func.func @unsupported_type(%x0: tensor<2xf16>) {
  // expected-error @+1 {{must be tensor of f32 or per-tensor quantized values}}
  %0 = qopt.relu %x0 : (tensor<2xf16>) -> tensor<2xf16>
  return
}

// -----

func.func @too_many_elements(%x0: tensor<65536x65536xf32>) {
  // expected-error @+1 {{within the limits on rank and size}}
  %0 = qopt.relu %x0 : (tensor<65536x65536xf32>) -> tensor<65536x65536xf32>
  return
}

// -----

!a = !quant.uniform<i8:f32:1, {1.0, 2.0}>
func.func @scales_do_not_fit(%x0: tensor<2x3x!a>) {
  // expected-error @+1 {{must be tensor of quantized values}}
  %0 = qopt.dequantize %x0 : (tensor<2x3x!a>) -> tensor<2x3xf32>
  return
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
func.func @float_with_codes(%x0: tensor<2xf32>, %x1: tensor<2x!q>) {
  // expected-error @+1 {{computes on 'f32', but has an operand of}}
  %0 = qopt.add %x0, %x1 : (tensor<2xf32>, tensor<2x!q>) -> tensor<2xf32>
  return
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
!u = !quant.uniform<u8:f32, 1.0>
func.func @move_changes_storage(%x0: tensor<2x!q>) {
  // expected-error @+1 {{but has a result of}}
  %0 = qopt.squeeze %x0 : (tensor<2x!q>) -> tensor<2x!u>
  return
}

// -----

func.func @names_miscounted(%x0: tensor<2xf32>) {
  // expected-error @+1 {{needs one string for each result}}
  %0 = qopt.relu %x0 {qopt.names = []} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @wrong_result(%x0: tensor<2xf32>) {
  // expected-error @+1 {{has a result of shape [3], but needs [2]}}
  %0 = qopt.relu %x0 : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @no_broadcast(%x0: tensor<2xf32>, %x1: tensor<3xf32>) {
  // expected-error @+1 {{cannot broadcast [2] with [3]}}
  %0 = qopt.mul %x0, %x1 : (tensor<2xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @empty_range(%x0: tensor<2xf32>) {
  // expected-error @+1 {{finite range with min below max}}
  %0 = qopt.fake_quant %x0 {min = 1.0 : f32, max = 1.0 : f32} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @axis_outside(%x0: tensor<2xf32>) {
  %c1 = qopt.constant dense<1> : tensor<i32>
  // expected-error @+1 {{has axis 1, which is outside rank 1}}
  %0 = qopt.sum %x0, %c1 : (tensor<2xf32>, tensor<i32>) -> tensor<f32>
  return
}

// -----

func.func @k_too_large(%x0: tensor<2xf32>) {
  %c1 = qopt.constant dense<3> : tensor<i32>
  // expected-error @+1 {{cannot take 3 of 2 values}}
  %0:2 = qopt.top_k %x0, %c1 : (tensor<2xf32>, tensor<i32>) -> (tensor<3xf32>, tensor<3xi32>)
  return
}

// -----

func.func @unsorted_ids(%x0: tensor<2xf32>) {
  %c1 = qopt.constant dense<[1, 0]> : tensor<2xi32>
  // expected-error @+1 {{sorted and not negative}}
  %0 = qopt.segment_sum %x0, %c1 : (tensor<2xf32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @zero_stride(%x0: tensor<1x4x4x2xf32>, %x1: tensor<2x1x1x2xf32>) {
  // expected-error @+1 {{2 positive values}}
  %0 = qopt.conv_2d %x0, %x1 {strides = array<i64: 0, 1>} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>) -> tensor<1x4x4x2xf32>
  return
}

// -----

func.func @uneven_groups(%x0: tensor<1x4x4x2xf32>, %x1: tensor<3x1x1x1xf32>) {
  // expected-error @+1 {{cannot divide 3 elements evenly by 2}}
  %0 = qopt.conv_2d %x0, %x1 : (tensor<1x4x4x2xf32>, tensor<3x1x1x1xf32>) -> tensor<1x4x4x3xf32>
  return
}

// -----

func.func @empty_weights(%x0: tensor<1x4x4x2xf32>, %x1: tensor<2x1x1x0xf32>) {
  // expected-error @+1 {{static extents above zero}}
  %0 = qopt.conv_2d %x0, %x1 : (tensor<1x4x4x2xf32>, tensor<2x1x1x0xf32>) -> tensor<1x4x4x2xf32>
  return
}

// -----

func.func @window_too_large(%x0: tensor<1x4x4x2xf32>, %x1: tensor<2x5x5x2xf32>) {
  // expected-error @+1 {{cannot fit a window that spans 5 cells}}
  %0 = qopt.conv_2d %x0, %x1 {padding = #qopt.padding<valid>} : (tensor<1x4x4x2xf32>, tensor<2x5x5x2xf32>) -> tensor<1x4x4x2xf32>
  return
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
func.func @float_weights(%x0: tensor<1x2x!q>, %x1: tensor<2x2xf32>) {
  // expected-error @+1 {{quantized input, but float weights}}
  %0 = qopt.fully_connected %x0, %x1 : (tensor<1x2x!q>, tensor<2x2xf32>) -> tensor<1x2x!q>
  return
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
func.func @float_bias(%x0: tensor<1x2x!q>, %x1: tensor<2x2x!q>, %x2: tensor<2xf32>) {
  // expected-error @+1 {{needs an integer bias}}
  %0 = qopt.fully_connected %x0, %x1, %x2 : (tensor<1x2x!q>, tensor<2x2x!q>, tensor<2xf32>) -> tensor<1x2x!q>
  return
}

// -----

func.func @short_bias(%x0: tensor<1x2xf32>, %x1: tensor<2x2xf32>, %x2: tensor<1xf32>) {
  // expected-error @+1 {{has a bias of shape [1], but needs [2]}}
  %0 = qopt.fully_connected %x0, %x1, %x2 : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<1xf32>) -> tensor<1x2xf32>
  return
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
!a = !quant.uniform<i8:f32:1, {1.0, 2.0}>
func.func @scales_on_wrong_axis(%x0: tensor<1x2x!q>, %x1: tensor<2x2x!a>) {
  // expected-error @+1 {{scales along axis 0, not 1}}
  %0 = qopt.fully_connected %x0, %x1 : (tensor<1x2x!q>, tensor<2x2x!a>) -> tensor<1x2x!q>
  return
}

// -----

func.func @wrong_output_shape(%x1: tensor<2x1x1x2xf32>, %x2: tensor<1x4x4x2xf32>) {
  %c0 = qopt.constant dense<[1, 4, 4, 3]> : tensor<4xi32>
  // expected-error @+1 {{has weights for 2 channels}}
  %0 = qopt.transpose_conv %c0, %x1, %x2 : (tensor<4xi32>, tensor<2x1x1x2xf32>, tensor<1x4x4x2xf32>) -> tensor<1x4x4x2xf32>
  return
}

// -----

func.func @inner_extents_differ(%x0: tensor<2x3xf32>, %x1: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot multiply [2, 3] by [2, 3]}}
  %0 = qopt.batch_matmul %x0, %x1 : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @odd_fft(%x0: tensor<2x3xf32>) {
  %c1 = qopt.constant dense<[2, 3]> : tensor<2xi32>
  // expected-error @+1 {{needs powers of two}}
  %0 = qopt.rfft_2d %x0, %c1 : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<2x2xcomplex<f32>>
  return
}

// -----

func.func @reshape_loses_elements(%x0: tensor<5xf32>) {
  %c1 = qopt.constant dense<[2, -1]> : tensor<2xi32>
  // expected-error @+1 {{cannot reshape [5] to [2, -1]}}
  %0 = qopt.reshape %x0, %c1 : (tensor<5xf32>, tensor<2xi32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @negative_extent(%x1: tensor<f32>) {
  %c0 = qopt.constant dense<-2> : tensor<1xi32>
  // expected-error @+1 {{would give the negative shape [-2]}}
  %0 = qopt.fill %c0, %x1 : (tensor<1xi32>, tensor<f32>) -> tensor<?xf32>
  return
}

// -----

func.func @huge_tile(%x0: tensor<65536xf32>) {
  %c1 = qopt.constant dense<65536> : tensor<1xi32>
  // expected-error @+1 {{past the limit}}
  %0 = qopt.tile %x0, %c1 : (tensor<65536xf32>, tensor<1xi32>) -> tensor<?xf32>
  return
}

// -----

func.func @endless_range() {
  %c0 = qopt.constant dense<0> : tensor<i32>
  %c1 = qopt.constant dense<1> : tensor<i32>
  %c2 = qopt.constant dense<0> : tensor<i32>
  // expected-error @+1 {{does not reach its limit}}
  %0 = qopt.range %c0, %c1, %c2 : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<?xi32>
  return
}

// -----

func.func @squeeze_long_axis(%x0: tensor<2xf32>) {
  // expected-error @+1 {{cannot remove axis 0 of [2]}}
  %0 = qopt.squeeze %x0 {axes = array<i64: 0>} : (tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @repeated_axis(%x0: tensor<2x2xf32>) {
  %c1 = qopt.constant dense<0> : tensor<2xi32>
  // expected-error @+1 {{[0, 0] is not a permutation}}
  %0 = qopt.transpose %x0, %c1 : (tensor<2x2xf32>, tensor<2xi32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @negative_padding(%x0: tensor<2xf32>) {
  %c1 = qopt.constant dense<-1> : tensor<1x2xi32>
  // expected-error @+1 {{has the negative padding -1}}
  %0 = qopt.pad %x0, %c1 : (tensor<2xf32>, tensor<1x2xi32>) -> tensor<0xf32>
  return
}

// -----

func.func @mirror_too_far(%x0: tensor<2xf32>) {
  %c1 = qopt.constant dense<2> : tensor<1x2xi32>
  // expected-error @+1 {{cannot mirror 2 of 2 cells}}
  %0 = qopt.mirror_pad %x0, %c1 {mode = #qopt.mirror<reflect>} : (tensor<2xf32>, tensor<1x2xi32>) -> tensor<6xf32>
  return
}

// -----

func.func @parts_differ(%x0: tensor<1x2xf32>, %x1: tensor<1x3xf32>) {
  // expected-error @+1 {{has an operand of shape [1, 3], but needs [?, 2]}}
  %0 = qopt.concatenation %x0, %x1 : (tensor<1x2xf32>, tensor<1x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @slice_outside(%x0: tensor<4xf32>) {
  %c1 = qopt.constant dense<3> : tensor<1xi32>
  %c2 = qopt.constant dense<2> : tensor<1xi32>
  // expected-error @+1 {{reaches outside [4] along axis 0}}
  %0 = qopt.slice %x0, %c1, %c2 : (tensor<4xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_stands_still(%x0: tensor<4xf32>) {
  %c1 = qopt.constant dense<0> : tensor<1xi32>
  %c2 = qopt.constant dense<2> : tensor<1xi32>
  %c3 = qopt.constant dense<0> : tensor<1xi32>
  // expected-error @+1 {{has a stride of zero}}
  %0 = qopt.strided_slice %x0, %c1, %c2, %c3 : (tensor<4xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @element_outside(%x0: tensor<4xf32>) {
  %c1 = qopt.constant dense<4> : tensor<1xi32>
  %c2 = qopt.constant dense<5> : tensor<1xi32>
  %c3 = qopt.constant dense<1> : tensor<1xi32>
  // expected-error @+1 {{takes element 4 of only 4}}
  %0 = qopt.strided_slice %x0, %c1, %c2, %c3 {shrink_axis_mask = 1} : (tensor<4xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<f32>
  return
}

// -----

func.func @deep_indices(%x0: tensor<4xf32>, %x1: tensor<1x2xi32>) {
  // expected-error @+1 {{cannot address [4] by indices [1, 2]}}
  %0 = qopt.gather_nd %x0, %x1 : (tensor<4xf32>, tensor<1x2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @sizes_do_not_add_up(%x0: tensor<4xf32>) {
  %c1 = qopt.constant dense<1> : tensor<2xi32>
  %c2 = qopt.constant dense<0> : tensor<i32>
  // expected-error @+1 {{cannot split 4 elements into [1, 1]}}
  %0:2 = qopt.split_v %x0, %c1, %c2 : (tensor<4xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<1xf32>, tensor<1xf32>)
  return
}

// -----

func.func @update_too_large(%x0: tensor<2xf32>, %x1: tensor<3xf32>, %x2: tensor<1xi32>) {
  // expected-error @+1 {{cannot fit [3] in [2]}}
  %0 = qopt.dynamic_update_slice %x0, %x1, %x2 : (tensor<2xf32>, tensor<3xf32>, tensor<1xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @wrong_state(%x0: tensor<1x2xf32>, %x1: tensor<3x2xf32>, %x2: tensor<3x3xf32>, %x3: tensor<3xf32>, %x4: tensor<1x2xf32>) {
  // expected-error @+1 {{has a state of shape [1, 2], but needs [1, 3]}}
  %0:2 = qopt.rnn %x0, %x1, %x2, %x3, %x4 : (tensor<1x2xf32>, tensor<3x2xf32>, tensor<3x3xf32>, tensor<3xf32>, tensor<1x2xf32>) -> (tensor<1x3xf32>, tensor<1x2xf32>)
  return
}

// -----

// expected-error @+1 {{which is not the storage of}}
%0 = qopt.constant dense<1> : tensor<2xi16> -> tensor<2x!quant.uniform<i8:f32, 1.0>>

// -----

func.func @no_such_variable() {
  // expected-error @+1 {{@missing is not a variable}}
  %0 = qopt.read_variable {variable = @missing} : () -> tensor<f32>
  return
}

// -----

func.func @loop_changes_type(%x: tensor<i1>) {
  // expected-error @+1 {{has a body with results of}}
  %0 = qopt.while %x ({
  ^bb0(%c: tensor<i1>):
    qopt.yield %c : (tensor<i1>) -> ()
  }, {
  ^bb0(%c: tensor<i1>):
    %one = qopt.constant dense<1> : tensor<i32>
    qopt.yield %one : (tensor<i32>) -> ()
  }) : (tensor<i1>) -> tensor<i1>
  return
}
