//===- Inspect.cpp - Summarize a model ------------------------------------===//

#include "qopt/Driver/Inspect.h"

#include "qopt/Codegen/Compile.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QInt/IR/QInt.h"
#include "qopt/Dialect/QOpt/IR/MultiplyAdds.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Support/Remarks.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qopt;

static std::string getGroupName(Operation *op) {
  if (auto custom = dyn_cast<CustomOp>(op))
    return ("custom " + custom.getCode()).str();
  return op->getName().stripDialect().str();
}

/// Returns the multiply-accumulates of a `qint` op.
static int64_t countLowered(Operation *op) {
  int64_t depth = 0;
  if (auto conv = dyn_cast<qint::ConvOp>(op))
    depth = llvm::product_of(getShape(conv.getWeights()).drop_front());
  else if (auto product = dyn_cast<qint::MatMulOp>(op))
    depth = getShape(product.getLhs()).take_back(2)[product.getAdjX() ? 0 : 1];
  return depth ? depth * getTensorType(op->getResult(0)).getNumElements() : 0;
}

using Decisions = llvm::MapVector<Location, std::vector<Inspection::Decision>>;

namespace {
/// Files each remark under the last op of the model that it is about.
class DecisionCollector : public remark::detail::MLIRRemarkStreamerBase {
public:
  explicit DecisionCollector(Decisions &decisions) : decisions(decisions) {}

  void streamOptimizationRemark(const remark::detail::Remark &remark) override {
    Location loc = remark.getLocation();
    while (auto fused = dyn_cast<FusedLoc>(loc))
      loc = fused.getLocations().back();
    Inspection::Decision decision = {
        remark.getRemarkName().str(), remark.getArgs().front().val,
        remark.getRemarkType() == llvm::remarks::Type::Missed};
    // A search for an arena that fits plans more than once.
    std::vector<Inspection::Decision> &list = decisions[loc];
    llvm::erase_if(list, [&](const Inspection::Decision &earlier) {
      return earlier.topic == decision.topic;
    });
    list.push_back(std::move(decision));
  }

private:
  Decisions &decisions;
};
} // namespace

static void listDecisions(ModuleOp model, Decisions decisions,
                          Inspection &result) {
  model.walk([&](Operation *op) {
    auto found = decisions.find(op->getLoc());
    if (found == decisions.end() || found->second.empty() ||
        op->hasTrait<OpTrait::ConstantLike>())
      return;
    auto name = op->getLoc()->findInstanceOf<NameLoc>();
    result.layers.push_back({getGroupName(op), name ? name.getName().str() : "",
                             std::exchange(found->second, {})});
  });
}

FailureOr<Inspection> qopt::inspectModel(ModuleOp model,
                                         const CompileOptions &options) {
  MLIRContext *context = model.getContext();
  FailureOr<std::vector<Signature>> signatures = describeSignatures(model);
  if (failed(signatures))
    return failure();
  auto target = report(context, resolveTarget(context, options.target));
  if (failed(target))
    return failure();
  Inspection result;
  result.signatures = std::move(*signatures);

  DenseSet<Attribute> constants;
  model.walk([&](Operation *op) {
    DenseElementsAttr value;
    if (matchPattern(op, m_Constant(&value))) {
      if (constants.insert(value).second)
        result.constantBytes += value.getRawData().size() *
                                (value.isSplat() ? value.getNumElements() : 1) /
                                (value.getElementType().isInteger(4) ? 2 : 1);
    } else if (op->getParentOfType<FunctionOpInterface>() &&
               !op->hasTrait<OpTrait::IsTerminator>()) {
      ++result.ops[getGroupName(op)].count;
    }
  });

  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    result.obstacles.push_back(formatDiagnostic(diagnostic));
    return success();
  });
  OwningOpRef<ModuleOp> fixed = fixShapes(model, options);
  visitMultiplyAdds(
      fixed ? *fixed : model,
      [&](Operation *op, int64_t count) {
        result.ops[getGroupName(op)].multiplyAdds += count;
      },
      countLowered);
  if (!fixed)
    return result;
  Decisions decisions;
  remark::RemarkCategories categories;
  categories.all = categories.passed = categories.missed =
      kRemarkCategory.str();
  if (failed(remark::enableOptimizationRemarks(
          *context, std::make_unique<DecisionCollector>(decisions),
          std::make_unique<remark::RemarkEmittingPolicyAll>(), categories)))
    return failure();
  FailureOr<CompiledModel> compiled =
      compile(model, options,
              Core::get(*target).isMicrocontroller ? CodeFormat::Object
                                                   : CodeFormat::None);
  context->setRemarkEngine(nullptr);
  listDecisions(model, std::move(decisions), result);
  if (succeeded(compiled)) {
    result.arenaBytes = compiled->interface.arenaBytes;
    result.stateBytes = compiled->interface.stateBytes;
    result.footprint = compiled->footprint;
    for (const Signature &signature : compiled->interface.signatures) {
      int64_t bytes = 0;
      for (const TensorSpec &tensor :
           llvm::concat<const TensorSpec>(signature.inputs, signature.outputs))
        bytes += countElements(tensor.shape) * getByteWidth(tensor.type);
      result.tensorBytes = std::max(result.tensorBytes, bytes);
    }
  }
  return result;
}
