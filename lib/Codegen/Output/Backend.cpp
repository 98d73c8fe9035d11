//===- Backend.cpp - Run LLVM on emitted code -----------------------------===//

#include "Output/Footprint.h"
#include "Output/Platform.h"

#include "qopt/Codegen/Compile.h"
#include "qopt/Codegen/Target.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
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

/// Collects errors, on which LLVM's own handler would exit, and the sizes of
/// frames.
struct DiagnosticCollector : DiagnosticHandler {
  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (const auto *frame = dyn_cast<DiagnosticInfoStackSize>(&info))
      frames[&frame->getFunction()] = frame->getStackSize();
    if (info.getSeverity() == DS_Error) {
      raw_string_ostream os(messages);
      DiagnosticPrinterRawOStream printer(os);
      info.print(printer);
    }
    return true;
  }

  std::string messages;
  mlir::qopt::FrameSizes frames;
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

/// LLVM 22 may join a conversion and a product into Helium's fixed-point
/// `vcvt`, and then encode a register's number in place of the fraction bits.
static void fenceVectorConversions(Module &module) {
  for (Function &function : module)
    for (Instruction &cast : make_early_inc_range(instructions(function))) {
      if (!cast.getType()->isVectorTy())
        continue;
      if (isa<FPToSIInst, FPToUIInst>(cast)) {
        Value *source = cast.getOperand(0);
        cast.setOperand(0, IRBuilder<>(&cast).CreateArithmeticFence(
                               source, source->getType()));
      } else if (isa<SIToFPInst, UIToFPInst>(cast)) {
        CallInst *fence = IRBuilder<>(cast.getNextNode())
                              .CreateArithmeticFence(&cast, cast.getType());
        cast.replaceAllUsesWith(fence);
        fence->setArgOperand(0, &cast);
      }
    }
}

static Error runBackend(Module &module, TargetMachine &machine,
                        const Core &core, CodeFormat format,
                        raw_pwrite_stream &os) {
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

/// LLVM 22 misplaces Xtensa's literals in an object, unless it gets there by
/// way of assembly.
static Error runBackendThroughText(Module &module, TargetMachine &machine,
                                   const Core &core, raw_pwrite_stream &os) {
  SmallString<0> text;
  raw_svector_ostream textStream(text);
  if (Error error =
          runBackend(module, machine, core, CodeFormat::Assembly, textStream))
    return error;
  Module wrapper(module.getName(), module.getContext());
  setAttributes(wrapper, machine, core.vectors);
  wrapper.setModuleInlineAsm(text);
  return runBackend(wrapper, machine, core, CodeFormat::Object, os);
}

Expected<std::string> mlir::qopt::emitCode(Module &module,
                                           kernel::TargetAttr target,
                                           CodeFormat format,
                                           Footprint *footprint) {
  LLVMContext &context = module.getContext();
  context.setDiagnosticHandler(std::make_unique<DiagnosticCollector>());
  std::unique_ptr<TargetMachine> machine = createTargetMachine(target);
  Core core = Core::get(target);
  setAttributes(module, *machine, core.vectors);
  addPlatformAttributes(module);
  optimize(module, *machine);
  if (target.hasFeature("mve.fp"))
    fenceVectorConversions(module);

  SmallString<0> code;
  raw_svector_ostream os(code);
  if (format == CodeFormat::LLVMIR) {
    os << module;
    return std::string(code);
  }

  // A limit of nothing makes LLVM report every frame.
  if (footprint)
    for (Function &function : module)
      function.addFnAttr("warn-stack-size", "0");
  if (Error error =
          format == CodeFormat::Object &&
                  machine->getTargetTriple().getArch() == Triple::xtensa
              ? runBackendThroughText(module, *machine, core, os)
              : runBackend(module, *machine, core, format, os))
    return error;
  const auto *found =
      static_cast<const DiagnosticCollector *>(context.getDiagHandlerPtr());
  if (!found->messages.empty())
    return createStringError(found->messages);
  if (format == CodeFormat::Assembly)
    return adaptToGnuAssembler(code, target);
  if (footprint)
    if (Error error =
            measureFootprint(module, found->frames, code).moveInto(*footprint))
      return error;
  return std::string(code);
}
