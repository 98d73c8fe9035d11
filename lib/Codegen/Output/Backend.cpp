//===- Backend.cpp - Run LLVM on emitted code -----------------------------===//

#include "qopt/Codegen/Compile.h"
#include "qopt/Codegen/Target.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/GlobalDCE.h"

using namespace llvm;
using mlir::qopt::CodeFormat;
using mlir::qopt::Core;
using mlir::qopt::VectorUnit;

/// The emitters have vectorized, unrolled and ordered their loops, so LLVM only
/// tidies up. That keeps it quick, and its results predictable.
constexpr StringLiteral kPipeline =
    "early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,simplifycfg";

/// Combining instructions would sink the loads that were placed ahead.
constexpr StringLiteral kOrderedPipeline =
    "instsimplify,simplifycfg,loop(loop-rotate),instsimplify,adce,simplifycfg";

/// The attribute of a function whose instructions are already scheduled.
constexpr StringLiteral kKeepOrder = "qopt-keep-order";

namespace {
/// Keeps LLVM from moving instructions in the functions that ask for it.
class SchedulerGate : public OptPassGate {
public:
  SchedulerGate(const Module &module, Core::Reordering reordering) {
    if (reordering != Core::Reordering::Always)
      skipped.push_back("machine-scheduler");
    if (reordering == Core::Reordering::Never)
      skipped.push_back("postmisched");
    for (const Function &function : module)
      if (function.hasFnAttribute(kKeepOrder))
        ordered.insert(("function (" + function.getName() + ")").str());
  }

  bool isEnabled() const override { return !ordered.empty(); }

  bool shouldRunPass(StringRef pass, StringRef unit) const override {
    return !ordered.contains(unit) || !is_contained(skipped, pass);
  }

private:
  StringSet<> ordered;
  SmallVector<StringRef> skipped = {"machine-sink"};
};

/// Collects errors, on which LLVM's own handler would exit.
struct ErrorCollector : DiagnosticHandler {
  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (info.getSeverity() == DS_Error) {
      raw_string_ostream os(messages);
      DiagnosticPrinterRawOStream printer(os);
      info.print(printer);
    }
    return true;
  }

  std::string messages;
};
} // namespace

static void setAttributes(Module &module, const TargetMachine &machine,
                          const VectorUnit &unit) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  module.setPICLevel(PICLevel::BigPIC);
  if (StringRef abi = machine.Options.MCOptions.getABIName(); !abi.empty())
    module.addModuleFlag(Module::Error, "target-abi",
                         MDString::get(module.getContext(), abi));
  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.setDoesNotThrow();
    function.setDSOLocal(true);
    if (!function.hasFnAttribute("target-cpu"))
      function.addFnAttr("target-cpu", machine.getTargetCPU());
    if (!function.hasFnAttribute("target-features"))
      function.addFnAttr("target-features", machine.getTargetFeatureString());
    if (unit.exactWidth)
      function.addFnAttr(Attribute::getWithVScaleRangeArgs(
          module.getContext(), unit.bits / 64, unit.bits / 64));
  }
}

static void optimize(Module &module, TargetMachine &machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  FunctionPassManager tidy, rotate;
  cantFail(builder.parsePassPipeline(tidy, kPipeline));
  cantFail(builder.parsePassPipeline(rotate, kOrderedPipeline));
  for (Function &function : module)
    if (!function.isDeclaration())
      (function.hasFnAttribute(kKeepOrder) ? rotate : tidy)
          .run(function, functions);
  GlobalDCEPass().run(module, modules);
}

static Error runBackend(Module &module, TargetMachine &machine, const Core &core,
                        CodeFormat format, raw_pwrite_stream &os) {
  LLVMContext &context = module.getContext();
  legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, os, nullptr,
                                  format == CodeFormat::Object
                                      ? CodeGenFileType::ObjectFile
                                      : CodeGenFileType::AssemblyFile))
    return createStringError("LLVM cannot write such a file for " +
                             machine.getTargetTriple().str());
  SchedulerGate gate(module, core.reordering);
  OptPassGate &previous = context.getOptPassGate();
  context.setOptPassGate(gate);
  passes.run(module);
  context.setOptPassGate(previous);
  return Error::success();
}

Expected<std::string> mlir::qopt::emitCode(Module &module,
                                           kernel::TargetAttr target,
                                           CodeFormat format, Footprint *footprint) {
  LLVMContext &context = module.getContext();
  context.setDiagnosticHandler(std::make_unique<ErrorCollector>());
  std::unique_ptr<TargetMachine> machine = createTargetMachine(target);
  Core core = Core::get(target);
  setAttributes(module, *machine, core.vectors);
  optimize(module, *machine);

  SmallString<0> code;
  raw_svector_ostream os(code);
  if (format == CodeFormat::LLVMIR) {
    os << module;
    return std::string(code);
  }

  if (Error error = runBackend(module, *machine, core, format, os))
    return error;
  const auto *errors =
      static_cast<const ErrorCollector *>(context.getDiagHandlerPtr());
  if (!errors->messages.empty())
    return createStringError(errors->messages);
  return std::string(code);
}
