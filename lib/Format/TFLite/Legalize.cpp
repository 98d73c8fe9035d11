//===- Legalize.cpp - Rewrites that export needs --------------------------===//

#include "Legalize.h"

#include "OpTable.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Dialect/QOpt/IR/ShapedBuilder.h"
#include "qopt/Format/TFLite/TFLite.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_LEGALIZEFOREXPORTPASS
#include "qopt/Format/TFLite/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

//===----------------------------------------------------------------------===//
// Ops that the formats lack
//===----------------------------------------------------------------------===//

namespace {
/// Builds float ops before an op that they replace.
class Expansion : public ShapedBuilder {
public:
  Expansion(OpBuilder &builder, Operation *op)
      : ShapedBuilder(builder, op->getLoc()), op(op) {
    computeInFloat(op);
    builder.setInsertionPoint(op);
  }

  Value mean(Value x, ArrayRef<int64_t> axes) {
    return apply<MeanOp>(x, ints(axes), /*keepDims=*/true);
  }
  /// Returns `x / sqrt(variance + epsilon) * gamma`.
  Value normalize(Value x, Value variance, float epsilon, Value gamma) {
    return apply<MulOp>(
        x, apply<MulOp>(apply<RsqrtOp>(apply<AddOp>(variance, real(epsilon))),
                        gamma));
  }
  /// Returns a parameter that runs along the last axis, or the one before it.
  Value alongChannels(Value parameter, bool areLast = true) {
    Extents shape(areLast ? 1 : 2, 1);
    shape[0] = ShapedType::kDynamic;
    if (getTensorType(parameter).hasStaticShape())
      shape[0] = getTensorType(parameter).getNumElements();
    return reshape(parameter, shape);
  }
  void replaceWith(Value result) {
    result.setType(op->getResult(0).getType());
    redirect(op->getResult(0), result.getDefiningOp());
    op->erase();
  }

private:
  Operation *op;
};
} // namespace

static void expand(BatchNormOp op, Expansion ops) {
  Value centred = ops.apply<SubOp>(op.getInput(), op.getMean());
  ops.replaceWith(ops.apply<AddOp>(
      ops.normalize(centred, op.getVariance(), op.getEpsilon(), op.getGamma()),
      op.getBeta()));
}

static void expand(InstanceNormOp op, Expansion ops) {
  bool isImage = getShape(op.getInput()).size() == 4;
  Extents axes = isImage ? Extents{1, 2} : Extents{2};
  Value centred =
      ops.apply<SubOp>(op.getInput(), ops.mean(op.getInput(), axes));
  Value variance = ops.mean(ops.apply<SquareOp>(centred), axes);
  Value scaled = ops.normalize(centred, variance, op.getEpsilon(),
                               ops.alongChannels(op.getGamma(), isImage));
  ops.replaceWith(ops.apply<AddOp>(
      scaled, ops.alongChannels(op.getBeta(), isImage), op.getActivation()));
}

static void expand(RmsNormOp op, Expansion ops) {
  Value meanSquare = ops.mean(ops.apply<SquareOp>(op.getInput()), -1);
  ops.replaceWith(ops.normalize(op.getInput(), meanSquare, op.getEpsilon(),
                                ops.alongChannels(op.getGamma())));
}

/// erf(x) = tanh(x P(x²)). The polynomial was fitted on [0, 4], and errs by
/// less than 1e-6.
static void expand(ErfOp op, Expansion ops) {
  static constexpr float kCoefficients[] = {
      6.8363508e-5f, -5.6306430e-4f, -2.6392264e-4f, 0.10280360f, 1.1283752f};
  Value x = ops.apply<MinimumOp>(
      ops.apply<MaximumOp>(op.getInput(), ops.real(-4)), ops.real(4));
  Value square = ops.apply<MulOp>(x, x), sum = ops.real(-2.8555594e-6f);
  for (float coefficient : kCoefficients)
    sum =
        ops.apply<AddOp>(ops.apply<MulOp>(square, sum), ops.real(coefficient));
  ops.replaceWith(ops.apply<TanhOp>(ops.apply<MulOp>(x, sum)));
}

/// Gives a slice plain ends, since not every kernel knows `offset`.
static void resolveOffsets(StridedSliceOp slice) {
  std::optional<Extents> ends = getConstantInts(slice.getEnd());
  if (!slice.getOffset() || !ends || !getConstant(slice.getBegin()) ||
      !getConstant(slice.getStrides()) || slice.getEllipsisMask() ||
      slice.getNewAxisMask() || !slice.getInput().getType().hasStaticShape())
    return;
  uint64_t mask = slice.getEndMask();
  SmallVector<SliceRange> ranges = slice.getRanges();
  for (auto [axis, end] : llvm::enumerate(*ends)) {
    end = ranges[axis].begin + ranges[axis].size * ranges[axis].stride;
    // A negative end would count from the other side.
    mask |= uint64_t{end < 0} << axis;
  }
  OpBuilder builder(slice);
  slice.getEndMutable().set(
      builder.createOrFold<CastOp>(slice.getLoc(), slice.getEnd().getType(),
                                   createInts(builder, slice.getLoc(), *ends)));
  slice.setEndMask(mask);
  slice.setOffset(false);
}

//===----------------------------------------------------------------------===//
// What both formats need
//===----------------------------------------------------------------------===//

static void addZeroBias(WeightedOpInterface layer) {
  OpBuilder builder(layer);
  Type type = getElementTypeOrSelf(layer.getInputOperand().get());
  if (!type.isF32())
    type = builder.getIntegerType(getStorageType(type).isInteger(16) ? 64 : 32);
  int64_t channels = getShape(
      layer.getWeightOperand().get())[layer.getWeightLayout().channelAxis];
  (void)layer.assignBias(
      ConstantOp::create(builder, layer.getLoc(),
                         getRealZeros(RankedTensorType::get(channels, type))));
}

/// A tensor has one name, and the runtime moves a region's results one by one.
static void separateResults(Operation *terminator) {
  auto function = dyn_cast<func::FuncOp>(terminator->getParentOp());
  auto getName = [&](OpOperand &result) -> StringRef {
    auto name = function ? function.getResultAttrOfType<StringAttr>(
                               result.getOperandNumber(), kNameAttr)
                         : nullptr;
    return name ? name.getValue() : "";
  };
  DenseMap<Value, StringRef> names;
  if (function)
    for (Value argument : function.getArguments())
      names[argument] = getTensorName(argument);

  OpBuilder builder(terminator);
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    auto [entry, isNew] = names.try_emplace(value, getName(result));
    if (isNew || (function && entry->second == getName(result)))
      continue;
    int64_t rank = getShape(value).size();
    Value shape =
        getTensorType(value).hasStaticShape()
            ? createInts(builder, value.getLoc(), getShape(value))
            : ShapeOp::create(builder, value.getLoc(),
                              RankedTensorType::get(rank, builder.getI32Type()),
                              value);
    result.set(ReshapeOp::create(builder, value.getLoc(), value.getType(),
                                 value, shape));
  }
}

/// Checks that each state of `op` is a variable of its own that starts as
/// zeros, and adds the variable's name to `states`.
static LogicalResult checkStates(Operation *op, SymbolTable &symbols,
                                 const DenseMap<StringAttr, unsigned> &accesses,
                                 DenseSet<StringAttr> &states) {
  SmallVector<Value, 2> operands = getStateOperands(op);
  for (auto [old, next] :
       llvm::zip(operands, op->getResults().take_back(operands.size()))) {
    auto read = old.getDefiningOp<ReadVariableOp>();
    auto assign = next.hasOneUse()
                      ? dyn_cast<AssignVariableOp>(*next.user_begin())
                      : nullptr;
    if (!read || !assign || !old.hasOneUse() ||
        read.getVariable() != assign.getVariable() ||
        accesses.lookup(read.getVariableAttr().getAttr()) != 2 ||
        symbols.lookup<VariableOp>(read.getVariable()).getInitialValue())
      return op->emitOpError(
          "can be exported only if each state is a variable that "
          "starts as zeros, and that no other op uses");
    states.insert(read.getVariableAttr().getAttr());
  }
  return success();
}

/// A resource variable has no value until a function assigns one.
static LogicalResult initializeVariables(ModuleOp module) {
  SymbolTable symbols(module);
  DenseMap<StringAttr, unsigned> accesses;
  DenseSet<StringAttr> initialized;
  module.walk([&](Operation *op) {
    if (!isa<AssignVariableOp, ReadVariableOp>(op))
      return;
    StringAttr name =
        op->getAttrOfType<FlatSymbolRefAttr>("variable").getAttr();
    ++accesses[name];
    if (isa<AssignVariableOp>(op) &&
        op->getParentOfType<func::FuncOp>().isPrivate())
      initialized.insert(name);
  });
  if (module
          .walk([&](Operation *op) -> WalkResult {
            return checkStates(op, symbols, accesses, initialized);
          })
          .wasInterrupted())
    return failure();

  OpBuilder builder(module.getContext());
  func::FuncOp initializer;
  for (auto variable : module.getOps<VariableOp>()) {
    RankedTensorType type = variable.getType();
    if (initialized.contains(variable.getSymNameAttr()) ||
        !type.hasStaticShape())
      continue;
    if (!initializer) {
      initializer = func::FuncOp::create(module.getLoc(), "initialize",
                                         builder.getFunctionType({}, {}));
      initializer.setPrivate();
      builder.setInsertionPointToEnd(initializer.addEntryBlock());
    }
    Value value = ConstantOp::create(
        builder, variable.getLoc(), type,
        variable.getInitialValue().value_or(getRealZeros(type)));
    AssignVariableOp::create(builder, variable.getLoc(), value,
                             variable.getSymName());
    variable.removeInitialValueAttr();
  }
  if (!initializer)
    return success();
  func::ReturnOp::create(builder, module.getLoc());
  StringAttr name = symbols.insert(initializer);
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic()) {
      builder.setInsertionPointToStart(&function.front());
      CallOnceOp::create(builder, module.getLoc(), name);
    }
  return success();
}

/// Checks that the module holds only what a file can.
static LogicalResult checkStructure(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (llvm::none_of(functions, [](func::FuncOp f) { return f.isPublic(); }))
    return module.emitError("a model needs a public function");
  auto isTensor = [](Type type) { return isTensorOf(type, ElementKinds::Any); };
  return failure(
      module
          .walk([&](Operation *op) -> WalkResult {
            if (auto function = dyn_cast<func::FuncOp>(op)) {
              if (!function.getBody().hasOneBlock() ||
                  !llvm::all_of(function.getArgumentTypes(), isTensor))
                return op->emitOpError(
                    "needs one block, and tensors of supported types");
              return success();
            }
            bool isPlaced =
                isa<ModuleOp>(op->getParentOp() ? op->getParentOp() : op) ==
                (op == module || isa<VariableOp>(op));
            if (isPlaced && (op == module || isa<func::ReturnOp>(op) ||
                             isa_and_present<QOptDialect>(op->getDialect())))
              return success();
            return op->emitOpError("has no place in a model file");
          })
          .wasInterrupted());
}

LogicalResult qopt::legalizeForExport(ModuleOp module, ModelFormat format) {
  llvm::Expected<const RuntimeProfile *> runtime = getRuntime(module);
  if (!runtime)
    return emitError(module.getLoc(), toString(runtime.takeError()));
  if (failed(checkStructure(module)) || failed(initializeVariables(module)))
    return failure();
  bool isTFLite = format == ModelFormat::TFLite;
  module.walk([&](Operation *op) {
    OpBuilder builder(op->getContext());
    if (auto norm = dyn_cast<BatchNormOp>(op))
      return expand(norm, {builder, op});
    if (auto erf = dyn_cast<ErfOp>(op))
      return expand(erf, {builder, op});
    if (auto norm = dyn_cast<InstanceNormOp>(op); norm && isTFLite)
      return expand(norm, {builder, op});
    if (auto norm = dyn_cast<RmsNormOp>(op); norm && isTFLite)
      return expand(norm, {builder, op});
    if (auto slice = dyn_cast<StridedSliceOp>(op))
      return resolveOffsets(slice);
    auto layer = dyn_cast<WeightedOpInterface>(op);
    if (isa<Conv2DOp, DepthwiseConv2DOp>(op) && !layer.getBiasOperand())
      addZeroBias(layer);
  });

  if (isTFLite) {
    SmallVector<Operation *> ops;
    module.walk([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : ops)
      if (failed(legalizeForKernels(op, **runtime)))
        return failure();
  }
  module.walk([](Operation *op) {
    if (isa<func::ReturnOp, YieldOp>(op))
      separateResults(op);
  });
  return success(succeeded(verify(module)) &&
                 (!isTFLite || succeeded(checkKernels(module, **runtime))));
}

SmallVector<StringRef> qopt::listAbleRuntimes(ModuleOp module) {
  ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
  OwningOpRef<ModuleOp> file = module.clone();
  SmallVector<StringRef> titles;
  if (succeeded(legalizeForExport(*file, ModelFormat::TFLite)))
    for (const RuntimeProfile &runtime : getRuntimes())
      if (!runtime.readsOnnx && succeeded(checkKernels(*file, runtime)))
        titles.push_back(runtime.title);
  return titles;
}

namespace {
struct LegalizeForExport
    : qopt::impl::LegalizeForExportPassBase<LegalizeForExport> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<QOptDialect>();
  }
  void runOnOperation() override {
    if (failed(legalizeForExport(getOperation(), format)))
      signalPassFailure();
  }
};
} // namespace
