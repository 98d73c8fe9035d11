//===- Inspect.cpp - Summarize a model ------------------------------------===//

#include "qopt/Driver/Inspect.h"

#include "qopt/Codegen/Compile.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QOpt/IR/MultiplyAdds.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Driver/Driver.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::qopt;

static std::string getGroupName(Operation *op) {
  if (auto custom = dyn_cast<CustomOp>(op))
    return ("custom " + custom.getCode()).str();
  return op->getName().stripDialect().str();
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
                                (value.isSplat() ? value.getNumElements() : 1);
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
  visitMultiplyAdds(fixed ? *fixed : model, [&](Operation *op, int64_t count) {
    result.ops[getGroupName(op)].multiplyAdds += count;
  });
  if (!fixed)
    return result;
  FailureOr<CompiledModel> compiled =
      compile(model, options,
              Core::get(*target).isMicrocontroller ? CodeFormat::Object
                                                   : CodeFormat::None);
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
