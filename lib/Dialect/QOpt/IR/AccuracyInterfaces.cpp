//===- AccuracyInterfaces.cpp - How ops pass errors on --------------------===//

#include "qopt/Dialect/QOpt/IR/QOpt.h"

using namespace mlir;
using namespace mlir::qopt;

#include "qopt/Dialect/QOpt/IR/AccuracyInterfaces.cpp.inc"

ChannelFlow ChannelFlow::ofJoin(Value input, int64_t axis) {
  int64_t rank = getTensorType(input).getRank();
  return {normalizeAxis(axis, rank) == rank - 1 ? Joined : All};
}

ChannelFlow ChannelFlow::ofPad(Value paddings) {
  std::optional<Extents> cells = getConstantInts(paddings);
  if (!cells || cells->empty())
    return {Blocked};
  ArrayRef<int64_t> last = ArrayRef(*cells).take_back(2);
  return {First, last[0], last[0] + last[1]};
}

ChannelFlow ChannelFlow::ofReduction(Value input, Value axes) {
  int64_t rank = getTensorType(input).getRank();
  return {getConstant(axes) &&
                  !llvm::is_contained(getNormalizedAxes(axes, rank), rank - 1)
              ? First
              : Blocked};
}

double qopt::getLeastLogit(Operation *softmax, double beta) {
  auto peak = softmax->getAttrOfType<FloatAttr>(kLowestPeakAttr);
  if (!peak || !(beta > 0))
    return -Interval::kInfinity;
  ArrayRef<int64_t> shape = getShape(softmax->getResult(0));
  int64_t width = shape.empty() ? 1 : shape.back();
  // All logits this far below the peak together get less than half a code.
  double depth =
      std::log(512.0 * (ShapedType::isDynamic(width) ? 4096 : width));
  return peak.getValueAsDouble() - depth / beta;
}
