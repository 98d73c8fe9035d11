//===- Compile.cpp - From a module to machine code ------------------------===//

#include "qopt/Codegen/Compile.h"

#include "qopt/Codegen/Passes.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QOpt/Transforms/Feedback.h"
#include "qopt/Dialect/QOpt/Transforms/FixShapes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

using namespace mlir;
using namespace mlir::qopt;

static LogicalResult runPasses(ModuleOp module,
                               function_ref<void(OpPassManager &)> build) {
  PassManager pm(module.getContext());
#ifdef NDEBUG
  pm.enableVerifier(false);
#endif
  // This fails in a program that has no such options, which is fine.
  (void)applyPassManagerCLOptions(pm);
  applyDefaultTimingPassManagerCLOptions(pm);
  build(pm);
  return pm.run(module);
}

static bool isIdentifier(StringRef name) {
  return !name.empty() && !llvm::isDigit(name.front()) &&
         llvm::all_of(name,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

OwningOpRef<ModuleOp> qopt::fixShapes(ModuleOp module,
                                      const CompileOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(fixShapes(*copy, options.inputShapes)))
    return nullptr;
  if (options.feedback.empty())
    return copy;
  FailureOr<func::FuncOp> main = getMainFunction(*copy);
  if (failed(main) || failed(markFeedback(*main, options.feedback)))
    return nullptr;
  if (options.feedbackMode != FeedbackMode::Open)
    closeFeedback(*main, options.feedbackMode == FeedbackMode::Visible);
  return copy;
}

FailureOr<CompiledModel> qopt::compile(ModuleOp module,
                                       const CompileOptions &options,
                                       CodeFormat format) {
  MLIRContext *context = module.getContext();
  auto fail = [&](const Twine &message) {
    return emitError(UnknownLoc::get(context), message);
  };
  if (!isIdentifier(options.name))
    return fail("the name '" + options.name + "' is not a C identifier");
  llvm::Expected<kernel::TargetAttr> target =
      resolveTarget(context, options.target);
  if (!target)
    return fail(toString(target.takeError()));
  loadCodegenDialects(context);

  OwningOpRef<ModuleOp> lowered = fixShapes(module, options);
  if (!lowered)
    return failure();
  FailureOr<std::vector<Signature>> signatures = describeSignatures(*lowered);
  (*lowered)->setAttr(kernel::TargetAttr::kAttrName, *target);
  if (failed(signatures) || failed(runPasses(*lowered, [&](OpPassManager &pm) {
        CompileOptions own = options; if (!own.optimize && Core::get(*target).isMicrocontroller) own.optimize = Optimize::Memory; buildCodegenPipeline(pm, own);
      })))
    return failure();

  CompiledModel model;
  model.target = *target;
  model.interface.prefix = options.name;
  model.interface.signatures = std::move(*signatures);
  auto getSize = [&](StringRef name) {
    return (*lowered)->getAttrOfType<IntegerAttr>(name).getInt();
  };
  model.interface.arenaBytes = getSize(kArenaBytesAttrName);
  model.interface.stateBytes = getSize(kStateBytesAttrName);
  if (auto layers = (*lowered)->getAttrOfType<ArrayAttr>(kLayersAttrName))
    for (auto layer : layers.getAsRange<ArrayAttr>()) {
      auto names = layer.getAsValueRange<StringAttr>();
      model.interface.layers.emplace_back(names.begin(), names.end());
    }

  if (format == CodeFormat::None)
    return model;

  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> llvmModule =
      translateModuleToLLVMIR(*lowered, llvmContext, options.name);
  if (!llvmModule)
    return failure();
  lowered = nullptr;
  llvm::Expected<std::string> code = emitCode(*llvmModule, *target, format);
  if (!code)
    return fail(toString(code.takeError()));
  model.code = std::move(*code);
  return model;
}
