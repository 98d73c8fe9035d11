//===- Decompose.cpp - Convolutions as linalg ops -------------------------===//

#include "qopt/Dialect/Kernel/IR/Kernel.h"
#include "qopt/Dialect/Kernel/Transforms/Passes.h"
#include "qopt/Dialect/QInt/IR/QInt.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qopt::kernel {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "qopt/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace mlir::qopt::kernel

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::kernel;

static Value createConstant(ImplicitLocOpBuilder &b, Type type, int64_t value) {
  return arith::ConstantOp::create(b, value ? b.getIntegerAttr(type, value)
                                            : b.getZeroAttr(type));
}

/// Surrounds the input with its zero point, as far as the windows reach.
static Value padInput(ImplicitLocOpBuilder &b, ConvOp op) {
  RankedTensorType type = op.getInput().getType();
  SmallVector<OpFoldResult> low(4, b.getIndexAttr(0)), high = low;
  for (int axis : {0, 1}) {
    int64_t reach =
        (op.getType().getDimSize(axis + 1) - 1) * op.getStrides()[axis] +
        (op.getWeights().getType().getDimSize(axis + 1) - 1) *
            op.getDilations()[axis] +
        1;
    int64_t before = op.getOffsets()[axis];
    low[axis + 1] = b.getIndexAttr(before);
    high[axis + 1] = b.getIndexAttr(
        std::max<int64_t>(reach - before - type.getDimSize(axis + 1), 0));
  }
  return b.createOrFold<tensor::PadOp>(
      Type(), op.getInput(), low, high,
      createConstant(b, type.getElementType(), op.getInputZeroPoint()));
}

/// Builds an op that computes each element of a 4-D `type` from that of
/// `input`, if there is one, and from a value per channel of each of `tables`.
static Value
mapChannels(ImplicitLocOpBuilder &b, RankedTensorType type, Value input,
            ArrayRef<TypedAttr> tables,
            function_ref<Value(ImplicitLocOpBuilder &, ValueRange)> body) {
  AffineMap identity = b.getMultiDimIdentityMap(4);
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  if (input) {
    inputs.push_back(input);
    maps.push_back(identity);
  }
  for (TypedAttr table : tables) {
    inputs.push_back(arith::ConstantOp::create(b, table));
    maps.push_back(identity.getMinorSubMap(1));
  }
  maps.push_back(identity);
  Value empty = tensor::EmptyOp::create(b, type, ValueRange());
  return linalg::GenericOp::create(
             b, type, inputs, empty, maps,
             SmallVector<utils::IteratorType>(4, utils::IteratorType::parallel),
             [&](OpBuilder &nested, Location loc, ValueRange arguments) {
               ImplicitLocOpBuilder inner(loc, nested);
               linalg::YieldOp::create(inner, body(inner, arguments));
             })
      .getResult(0);
}

static Value multiplyAdd(ImplicitLocOpBuilder &b, Value input, Value weight,
                         Value sum, int32_t zeroPoint) {
  Type type = sum.getType();
  if (isa<FloatType>(type))
    return arith::AddFOp::create(b, sum,
                                 arith::MulFOp::create(b, input, weight));
  Value centered =
      arith::SubIOp::create(b, arith::ExtSIOp::create(b, type, input),
                            createConstant(b, type, zeroPoint));
  Value product = arith::MulIOp::create(
      b, centered, arith::ExtSIOp::create(b, type, weight));
  return arith::AddIOp::create(b, sum, product);
}

/// Returns the accumulators, in the result's shape.
static Value accumulate(ImplicitLocOpBuilder &b, ConvOp op) {
  RankedTensorType type = op.getType().clone(op.getBias().getElementType());
  Value bias = mapChannels(
      b, type, Value(), {op.getBias()},
      [](ImplicitLocOpBuilder &, ValueRange values) { return values[0]; });

  int64_t groups = op.getGroups();
  ArrayRef<int64_t> shape = type.getShape();
  ShapedType weightType = op.getWeights().getType();
  ArrayRef<int64_t> window = weightType.getShape().drop_front();
  SmallVector<ReassociationIndices> split = {{0}, {1}, {2}, {3, 4}};
  RankedTensorType groupedType =
      type.clone({shape[0], shape[1], shape[2], groups, shape[3] / groups});
  Value grouped = tensor::ExpandShapeOp::create(b, groupedType, bias, split);
  Value weights = arith::ConstantOp::create(
      b, op.getWeights().reshape(weightType.clone(
             {groups, shape[3] / groups, window[0], window[1], window[2]})));

  AffineExpr n, y, x, g, o, ky, kx, c;
  bindDims(b.getContext(), n, y, x, g, o, ky, kx, c);
  ArrayRef<int64_t> strides = op.getStrides(), dilations = op.getDilations();
  SmallVector<AffineMap, 4> maps = AffineMap::inferFromExprList(
      ArrayRef<ArrayRef<AffineExpr>>{{n, y * strides[0] + ky * dilations[0],
                                      x * strides[1] + kx * dilations[1],
                                      g * window[2] + c},
                                     {g, o, ky, kx, c},
                                     {n, y, x, g, o}},
      b.getContext());
  SmallVector<utils::IteratorType> iterators(5, utils::IteratorType::parallel);
  iterators.append(3, utils::IteratorType::reduction);
  auto sums = linalg::GenericOp::create(
      b, groupedType, ValueRange{padInput(b, op), weights}, grouped, maps,
      iterators, [&](OpBuilder &nested, Location loc, ValueRange values) {
        ImplicitLocOpBuilder inner(loc, nested);
        linalg::YieldOp::create(inner,
                                multiplyAdd(inner, values[0], values[1],
                                            values[2], op.getInputZeroPoint()));
      });
  return tensor::CollapseShapeOp::create(b, sums.getResult(0), split);
}

/// Takes an accumulator, and its multiplier and shift if any, to the result.
static Value finish(ImplicitLocOpBuilder &b, ConvOp op, ValueRange values) {
  Value value = values[0];
  Type type = op.getType().getElementType();
  if (isa<FloatType>(type)) {
    if (TypedAttr min = op.getMinAttr())
      value = arith::MaximumFOp::create(b, value,
                                        arith::ConstantOp::create(b, min));
    if (TypedAttr max = op.getMaxAttr())
      value = arith::MinimumFOp::create(b, value,
                                        arith::ConstantOp::create(b, max));
    return value;
  }

  int32_t zeroPoint = 0;
  if (op.getMultipliers()) {
    zeroPoint = op.getOutputZeroPoint();
    value = qint::RescaleOp::create(b, value, values[1], values[2],
                                    value.getType().isInteger(64)
                                        ? qint::Rounding::Wide
                                        : qint::Rounding::Double);
  }
  // Clamping first keeps the addition from overflowing.
  auto [min, max] = op.getIntegerBounds();
  Type wide = value.getType();
  value = arith::MaxSIOp::create(b, value,
                                 createConstant(b, wide, min - zeroPoint));
  value = arith::MinSIOp::create(b, value,
                                 createConstant(b, wide, max - zeroPoint));
  value = arith::AddIOp::create(b, value, createConstant(b, wide, zeroPoint));
  return wide == type ? value : arith::TruncIOp::create(b, type, value);
}

static LogicalResult decompose(ConvOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  SmallVector<TypedAttr> tables;
  if (op.getMultipliers())
    tables = {b.getI32TensorAttr(*op.getMultipliers()),
              b.getI32TensorAttr(*op.getShifts())};
  rewriter.replaceOp(
      op, mapChannels(b, op.getType(), accumulate(b, op), tables,
                      [&](ImplicitLocOpBuilder &inner, ValueRange values) {
                        return finish(inner, op, values);
                      }));
  return success();
}

void kernel::populateDecomposePatterns(RewritePatternSet &patterns) {
  patterns.add(decompose);
}

namespace {
struct DecomposePass : kernel::impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateDecomposePatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
