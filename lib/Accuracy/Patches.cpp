//===- Patches.cpp - The inputs that one result of a layer reads ----------===//

#include "Patches.h"

#include "qopt/Dialect/QOpt/IR/QOpt.h"

using namespace mlir;
using namespace mlir::qopt;

std::optional<PatchReader> PatchReader::get(const Stepper &stepper,
                                            const Stepper::Step &step) {
  std::optional<WeightMatrix> matrix = getWeightMatrix(stepper, step);
  auto layer = dyn_cast<WeightedOpInterface>(step.op);
  auto sliding = dyn_cast<WindowOpInterface>(step.op);
  // A dense layer reads rows of its weights' width, whatever the input's shape.
  if (layer && !sliding &&
      llvm::equal(step.operandNumbers,
                  ArrayRef(layer.getInputOperand().getOperandNumber())))
    matrix = WeightMatrix::get(
        layer,
        getShape(
            layer.getWeightOperand().get())[layer.getWeightLayout().inputAxis]);
  if (!matrix)
    return std::nullopt;
  ArrayRef<int64_t> input = stepper.getSlots()[step.inputs[0]].spec.shape;
  ArrayRef<int64_t> result = stepper.getSlots()[step.outputs[0]].spec.shape;
  PatchReader reader;
  reader.matrix = *matrix;
  reader.positions = countElements(result.drop_back());
  if (!sliding)
    return reader;

  reader.isTransposed = sliding.isTransposed();
  for (auto [i, axis] : {std::pair(1, &reader.height), {2, &reader.width}}) {
    WindowAxis window = sliding.getWindowAxis(i - 1);
    *axis = {
        input[i],
        result[i],
        window.size,
        window.stride,
        window.dilation,
        window.getPaddingBefore(reader.isTransposed ? result[i] : input[i])};
  }
  return reader;
}

int64_t PatchReader::locate(const Axis &axis, int64_t position,
                            int64_t tap) const {
  int64_t cell = position * axis.stride + tap * axis.dilation - axis.pad;
  if (isTransposed) {
    cell = position + axis.pad - tap;
    cell = cell % axis.stride == 0 ? cell / axis.stride : -1;
  }
  return cell < axis.input ? cell : -1;
}

void PatchReader::read(const float *input, int64_t position, float *to,
                       size_t groupStride) const {
  int64_t run = matrix.groupChannels, channels = run * matrix.groups;
  int64_t image = position / (height.result * width.result);
  for (int64_t i = 0; i < height.size; ++i) {
    int64_t y = locate(height, position / width.result % height.result, i);
    for (int64_t j = 0; j < width.size; ++j, to += run) {
      int64_t x = locate(width, position % width.result, j);
      if (y < 0 || x < 0)
        continue;
      const float *from =
          input + ((image * height.input + y) * width.input + x) * channels;
      if (matrix.groups == 1)
        std::copy_n(from, run, to);
      else
        for (int64_t group = 0; group < matrix.groups; ++group)
          for (int64_t c = 0; c < run; ++c)
            to[group * groupStride + c] = *from++;
    }
  }
}
