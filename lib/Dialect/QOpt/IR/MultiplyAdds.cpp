//===- MultiplyAdds.cpp - The work in an op -------------------------------===//

#include "qopt/Dialect/QOpt/IR/MultiplyAdds.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::qopt;

static constexpr int64_t kMaxTrips = 1 << 17;

static int64_t getSize(Value tensor) {
  return tensor ? getTensorType(tensor).getNumElements() : 0;
}

/// Returns the work of applying all `weights` at each position of `tensor`,
/// whose last axis holds the channels.
static int64_t applyAtEach(Value tensor, ArrayRef<Value> weights) {
  int64_t total = 0;
  for (Value matrix : weights)
    total += llvm::product_of(getShape(tensor).drop_back()) * getSize(matrix);
  return total;
}

static int64_t countOwn(Operation *op,
                        function_ref<int64_t(Operation *)> countOther) {
  auto isStatic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape();
  };
  if (!llvm::all_of(op->getOperandTypes(), isStatic) ||
      !llvm::all_of(op->getResultTypes(), isStatic))
    return 0;
  return llvm::TypeSwitch<Operation *, int64_t>(op)
      .Case<Conv2DOp, DepthwiseConv2DOp, Conv3DOp, FullyConnectedOp>(
          [](auto layer) {
            return applyAtEach(layer.getResult(), {layer.getWeights()});
          })
      .Case<TransposeConvOp, Conv3DTransposeOp>([](auto layer) {
        return applyAtEach(layer.getInput(), {layer.getWeights()});
      })
      .Case([](BatchMatMulOp product) {
        ArrayRef<int64_t> lhs = getShape(product.getLhs()).take_back(2);
        return getSize(product) * lhs[product.getAdjX() ? 0 : 1];
      })
      .Case([](LstmOp lstm) {
        return applyAtEach(lstm.getInput(),
                           {lstm.getInputToInput(), lstm.getInputToForget(),
                            lstm.getInputToCell(), lstm.getInputToOutput(),
                            lstm.getRecurrentToInput(),
                            lstm.getRecurrentToForget(),
                            lstm.getRecurrentToCell(),
                            lstm.getRecurrentToOutput(), lstm.getProjection()});
      })
      .Case([](RnnOp rnn) {
        return applyAtEach(rnn.getInput(),
                           {rnn.getWeights(), rnn.getRecurrent()});
      })
      .Case([](SvdfOp svdf) {
        return applyAtEach(svdf.getInput(),
                           {svdf.getFeatureWeights(), svdf.getTimeWeights()});
      })
      .Default([&](Operation *) { return countOther ? countOther(op) : 0; });
}

using Scalars = SmallVector<DenseElementsAttr>;

/// Returns the scalars that `region` yields for `arguments`. A null entry
/// stands for a value that depends on data.
static Scalars evaluateScalars(Region &region, const Scalars &arguments) {
  DenseMap<Value, DenseElementsAttr> known;
  for (auto [argument, value] : llvm::zip(region.getArguments(), arguments))
    known[argument] = value;
  auto lookUp = [&](Operation &op) {
    return llvm::map_to_vector(op.getOperands(), [&](Value operand) {
      return known.lookup_or(operand, getConstant(operand));
    });
  };
  for (auto op : region.getOps<ElementwiseOpInterface>()) {
    RankedTensorType type = getTensorType(op->getResult(0));
    if (!type.hasStaticShape() || type.getNumElements() != 1 ||
        !type.getElementType().isInteger() ||
        llvm::any_of(op->getOperands(), isQuantized))
      continue;
    if (Scalars operands = lookUp(*op); !llvm::is_contained(operands, nullptr))
      known[op->getResult(0)] = evaluateElementwise(op, operands);
  }
  return lookUp(*region.front().getTerminator());
}

std::optional<int64_t> qopt::countTrips(WhileOp loop) {
  Scalars values = llvm::map_to_vector(loop.getInputs(), getConstant);
  for (int64_t trips : llvm::seq(kMaxTrips)) {
    DenseElementsAttr goesOn = evaluateScalars(loop.getCondition(), values)[0];
    if (!goesOn)
      break;
    if (!*goesOn.value_begin<bool>())
      return trips;
    values = evaluateScalars(loop.getBody(), values);
  }
  return std::nullopt;
}

bool qopt::visitMultiplyAdds(Operation *root,
                             function_ref<void(Operation *, int64_t)> visit,
                             function_ref<int64_t(Operation *)> countOther) {
  if (int64_t count = countOwn(root, countOther))
    visit(root, count);

  using Counts = SmallVector<std::pair<Operation *, int64_t>>;
  auto getTotal = [](const Counts &counts) {
    return llvm::sum_of(llvm::make_second_range(counts), 0.0);
  };
  bool isExact = true;
  Counts inner;
  for (Region &region : root->getRegions()) {
    Counts own;
    for (Operation &op : region.getOps())
      isExact &= visitMultiplyAdds(
          &op,
          [&](Operation *layer, int64_t count) {
            own.emplace_back(layer, count);
          },
          countOther);
    if (!isa<IfOp>(root))
      inner.append(own);
    else if (getTotal(own) > getTotal(inner))
      inner = own;
  }
  auto loop = dyn_cast<WhileOp>(root);
  std::optional<int64_t> trips = loop && !inner.empty() ? countTrips(loop) : 1;
  for (auto [layer, count] : inner)
    visit(layer, std::min<uint64_t>(llvm::SaturatingMultiply<uint64_t>(
                                        count, trips.value_or(1)),
                                    int64_t{1} << 48));
  return isExact && trips;
}

int64_t qopt::countMultiplyAdds(Operation *op) {
  int64_t total = 0;
  visitMultiplyAdds(op, [&](Operation *, int64_t count) { total += count; });
  return total;
}
