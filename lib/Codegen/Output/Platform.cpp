//===- Platform.cpp - What other toolchains expect of code ----------------===//

#include "Output/Platform.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Regex.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;
using mlir::qopt::kernel::TargetAttr;

/// Follows clang's defaults.
static bool hasUnwindTables(const Triple &triple) {
  if (triple.isX86_64() || triple.isOSWindows())
    return triple.getArch() != Triple::x86;
  return triple.getOS() != Triple::UnknownOS &&
         (triple.isX86() || triple.isAArch64() || triple.isRISCV() ||
          triple.isPPC() || triple.isLoongArch());
}

void mlir::qopt::addPlatformAttributes(Module &module) {
  const Triple &triple = module.getTargetTriple();
  // Cores without the protection take its instructions for no-ops. Signing
  // return addresses is left out, as it may use instructions that are not.
  bool hasCET = triple.isOSBinFormatELF() && triple.isX86_64();
  bool hasBTI = triple.isOSBinFormatELF() && triple.isAArch64();
  if (hasCET)
    for (StringRef flag : {"cf-protection-branch", "cf-protection-return"})
      module.addModuleFlag(Module::Min, flag, 1);
  if (hasBTI)
    for (StringRef flag :
         {"branch-target-enforcement", "guarded-control-stack"})
      module.addModuleFlag(Module::Min, flag, 1);

  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    if (hasUnwindTables(triple))
      function.setUWTableKind(UWTableKind::Async);
    if (hasBTI) {
      function.addFnAttr("branch-target-enforcement");
      function.addFnAttr("guarded-control-stack");
    }
  }
}

/// Returns the directive that allows the extensions that LLVM draws on.
static std::string getArchDirective(TargetAttr target) {
  constexpr std::pair<StringLiteral, StringLiteral> kExtensions[] = {
      {"bf16", "bf16"},   {"cssc", "cssc"},     {"dotprod", "dotprod"},
      {"flagm", "flagm"}, {"fullfp16", "fp16"}, {"i8mm", "i8mm"},
      {"mops", "mops"},   {"pauth", "pauth"},   {"rdm", "rdma"},
      {"sha3", "sha3"},   {"sve", "sve"},       {"sve2", "sve2"}};
  // GNU as allows the dot products only on top of Armv8.2.
  std::string directive = "\t.arch\tarmv8.2-a";
  for (auto [feature, name] : kExtensions)
    if (target.hasFeature(feature))
      directive += ("+" + name).str();
  return directive + "\n";
}

/// Replaces each match of `pattern`, which does not span lines.
static std::string replaceAll(StringRef assembly, StringRef pattern,
                              StringRef replacement) {
  Regex regex(pattern);
  std::string result;
  for (StringRef line : split(assembly.rtrim('\n'), '\n'))
    result += regex.sub(replacement, line) + "\n";
  return result;
}

/// GNU as knows the architecture but none of its cores, and has older
/// spellings.
static std::string adaptArmv81M(StringRef assembly, TargetAttr target) {
  std::string arch = "\t.arch\tarmv8.1-m.main";
  if (target.hasFeature("dsp") && !target.hasFeature("mve"))
    arch += "\n\t.arch_extension\tdsp";
  std::string text = replaceAll(assembly, "^\t\\.cpu\t.*", arch);
  text = replaceAll(text, "^(\tvmlas?[te]?)\\.i", "\\1.s");
  return replaceAll(text, "^(\tv(ld|st)r\t)p0", "\\1P0");
}

std::string mlir::qopt::adaptToGnuAssembler(StringRef assembly,
                                            TargetAttr target) {
  Triple triple(target.getTriple());
  // A note repeats what those build attributes say.
  if (triple.isAArch64())
    return getArchDirective(target) +
           replaceAll(assembly, "^\t\\.aeabi_.*", "");
  if (target.hasFeature("v8.1m.main"))
    return adaptArmv81M(assembly, target);
  if (!triple.isRISCV())
    return assembly.str();
  // These extensions are newer names for parts of A and C.
  std::string text = replaceAll(assembly, "_zaamo1p0_zalrsc1p0", "");
  return replaceAll(text, "(_zc[adf]1p0)+", "");
}
