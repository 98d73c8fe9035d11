//===- Target.cpp - The processor to compile for --------------------------===//

#include "qopt/Codegen/Target.h"

#include "qopt/Codegen/Passes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/RISCVISAInfo.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_SETTARGETPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;
using kernel::TargetAttr;
using llvm::createStringError;
using llvm::Triple;

static const llvm::Target *findBackend(const Triple &triple) {
  [[maybe_unused]] static const bool initialized = [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
    return true;
  }();
  std::string reason;
  return llvm::TargetRegistry::lookupTarget(triple, reason);
}

static bool isHost(const Triple &triple) {
  Triple host(llvm::sys::getProcessTriple());
  return triple.getArch() == host.getArch() && triple.getOS() == host.getOS();
}

/// Returns the CPU and the features that a bare triple stands for.
static std::pair<StringRef, StringRef> getBaseline(const Triple &triple) {
  switch (triple.getArch()) {
  case Triple::x86_64:
    return {"x86-64-v3", ""};
  case Triple::aarch64:
    return {"generic", ""};
  case Triple::riscv64:
    return {"generic-rv64", "+m,+a,+f,+d,+c,+v"};
  case Triple::riscv32:
    return {"generic-rv32", "+m,+a,+c"};
  default:
    return {"", ""};
  }
}

static bool isFeature(const llvm::MCSubtargetInfo &info, StringRef name) {
  return llvm::any_of(info.getAllProcessorFeatures(),
                      [&](const auto &feature) { return name == feature.Key; });
}

static void applyHostFeatures(llvm::MCSubtargetInfo &info) {
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  // What is missing comes last, and takes away whatever depends on it.
  for (bool present : {true, false})
    for (const auto &feature : host)
      if (feature.second == present && isFeature(info, feature.first()))
        info.ApplyFeatureFlag(((present ? "+" : "-") + feature.first()).str());
}

static llvm::Error applyFeatures(llvm::MCSubtargetInfo &info, StringRef list) {
  for (StringRef flag : llvm::split(list, ',')) {
    StringRef name = flag.trim();
    if (name.empty())
      continue;
    if (name == "native" && isHost(info.getTargetTriple())) {
      applyHostFeatures(info);
      continue;
    }
    bool disable = name.consume_front("-");
    name.consume_front("+");
    if (!isFeature(info, name))
      return createStringError("unknown feature '" + name + "' for " +
                               info.getTargetTriple().getArchName());
    info.ApplyFeatureFlag(((disable ? "-" : "+") + name).str());
    // LLVM would keep the subsets that V implies, and with them the vector
    // code.
    if (disable && info.getTargetTriple().isRISCV() &&
        (name == "v" || name == "zve32x"))
      info.ApplyFeatureFlag("-zvl32b");
  }
  return llvm::Error::success();
}

static llvm::Expected<std::unique_ptr<llvm::RISCVISAInfo>>
parseExtensions(TargetAttr target) {
  std::vector<std::string> extensions;
  for (StringRef flag : llvm::split(target.getFeatures(), ','))
    if (flag.starts_with("+") &&
        llvm::RISCVISAInfo::isSupportedExtensionFeature(flag.drop_front()))
      extensions.push_back(flag.str());
  return llvm::RISCVISAInfo::parseFeatures(
      getTriple(target).getArchPointerBitWidth(), extensions);
}

/// Refuses the combinations that LLVM's backends report as fatal errors.
static llvm::Error checkConsistency(TargetAttr target) {
  Triple triple = getTriple(target);
  SmallVector<StringRef> required, forbidden;
  if (triple.getArch() == Triple::x86_64) {
    required = {"64bit", "64bit-mode", "sse2"};
    forbidden = {"32bit-mode", "16bit-mode", "soft-float"};
  } else if (triple.isRISCV()) {
    required = {triple.isRISCV64() ? "64bit" : "32bit"};
    forbidden = {triple.isRISCV64() ? "32bit" : "64bit"};
  }
  std::string subject = "code for " + target.getTriple().str();
  for (StringRef feature : required)
    if (!target.hasFeature(feature))
      return createStringError(subject + " needs the feature '" + feature +
                               "', which '" + target.getCpu() +
                               "' with these features lacks");
  for (StringRef feature : forbidden)
    if (target.hasFeature(feature))
      return createStringError(subject + " cannot use the feature '" + feature +
                               "'");
  return triple.isRISCV() ? parseExtensions(target).takeError()
                          : llvm::Error::success();
}

llvm::Expected<TargetAttr> qopt::resolveTarget(MLIRContext *context,
                                               const TargetOptions &options) {
  Triple triple(Triple::normalize(
      options.triple.empty() ? llvm::sys::getProcessTriple() : options.triple));
  const llvm::Target *backend = findBackend(triple);
  if (!backend)
    return createStringError("unknown target '" + options.triple + "'");
  if (triple.isGPU() || triple.isBPF() || triple.getArchPointerBitWidth() < 32)
    return createStringError("target '" + options.triple +
                             "' is not a 32-bit or 64-bit CPU");

  bool native = options.cpu == "native" ||
                (options.cpu.empty() && options.triple.empty());
  if (native && !isHost(triple))
    return createStringError("CPU 'native' is the host's, which is not a " +
                             options.triple);
  StringRef cpu = options.cpu, baseFeatures;
  if (native)
    cpu = llvm::sys::getHostCPUName(), baseFeatures = "native";
  else if (cpu.empty() || (triple.isRISCV() && cpu == "generic"))
    std::tie(cpu, baseFeatures) = getBaseline(triple);

  std::unique_ptr<llvm::MCSubtargetInfo> info(
      backend->createMCSubtargetInfo(triple, "", ""));
  if (!cpu.empty() && !info->isCPUStringValid(cpu))
    return createStringError("unknown CPU '" + cpu + "' for " +
                             triple.getArchName());
  info.reset(backend->createMCSubtargetInfo(triple, cpu, ""));
  llvm::FeatureBitset implied = info->getFeatureBits();
  // These RISC-V tunings put a rounding-mode write and a slow load into the
  // inner loops.
  StringRef tuning = triple.isRISCV()
                         ? "-optimized-zero-stride-load,-vxrm-pipeline-flush"
                         : "";
  for (StringRef list : {baseFeatures, tuning, StringRef(options.features)})
    if (llvm::Error error = applyFeatures(*info, list))
      return error;

  SmallVector<std::string> flags;
  for (const auto &feature : info->getEnabledProcessorFeatures())
    flags.push_back(std::string("+") + feature.Key);
  for (const auto &feature : info->getAllProcessorFeatures())
    if (implied[feature.Value] && !info->hasFeature(feature.Value))
      flags.push_back(std::string("-") + feature.Key);

  context->loadDialect<kernel::KernelDialect>();
  auto target =
      TargetAttr::get(context, triple.str(), cpu, llvm::join(flags, ","), StringAttr());
  if (llvm::Error error = checkConsistency(target))
    return error;
  return target;
}

Triple qopt::getTriple(TargetAttr target) { return Triple(target.getTriple()); }

std::unique_ptr<llvm::TargetMachine>
qopt::createTargetMachine(TargetAttr target) {
  Triple triple = getTriple(target);
  llvm::TargetOptions options;
  if (triple.isRISCV())
    options.MCOptions.ABIName =
        llvm::cantFail(parseExtensions(target))->computeDefaultABI();
  return std::unique_ptr<llvm::TargetMachine>(
      findBackend(triple)->createTargetMachine(triple, target.getCpu(),
                                               target.getFeatures(), options,
                                               llvm::Reloc::PIC_));
}

bool qopt::isHostArchitecture(TargetAttr target) {
  return isHost(getTriple(target));
}

llvm::Error qopt::checkHostCanRun(TargetAttr target) {
  if (!isHostArchitecture(target))
    return createStringError("code for " + target.getTriple() +
                             " cannot run in this process");
  SmallVector<std::string> missing;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (!feature.second && target.hasFeature(feature.first()))
      missing.push_back(feature.first().str());
  if (missing.empty())
    return llvm::Error::success();
  llvm::sort(missing);
  return createStringError("this machine cannot run code for '" +
                           target.getCpu() + "': it lacks " +
                           llvm::join(missing, ", "));
}

namespace {
struct SetTargetPass : qopt::impl::SetTargetPassBase<SetTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    auto target = resolveTarget(&getContext(), {triple, cpu, features});
    if (!target) {
      emitError(UnknownLoc::get(&getContext()), toString(target.takeError()));
      return signalPassFailure();
    }
    getOperation()->setAttr(TargetAttr::kAttrName, *target);
  }
};
} // namespace
