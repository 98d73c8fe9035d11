//===- Footprint.cpp - The flash and the stack of an object ---------------===//

#include "Output/Footprint.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ObjectFile.h"

using namespace llvm;
using mlir::qopt::Footprint;
using mlir::qopt::FrameSizes;

/// Returns the stack of `function` and its callees. Generated code does not
/// recurse, and its only indirect call is of the caller's parallel-for.
static int64_t findDepth(const Function &function, const FrameSizes &frames,
                         FrameSizes &depths) {
  if (auto known = depths.find(&function); known != depths.end())
    return known->second;
  int64_t deepest = 0;
  for (const Instruction &instruction : instructions(function))
    if (const auto *call = dyn_cast<CallBase>(&instruction))
      if (const Function *callee = call->getCalledFunction())
        deepest = std::max(deepest, findDepth(*callee, frames, depths));
  return depths[&function] = frames.lookup(&function) + deepest;
}

Expected<Footprint> mlir::qopt::measureFootprint(const Module &module,
                                                 const FrameSizes &frames,
                                                 StringRef object) {
  auto file = object::ObjectFile::createObjectFile({object, ""});
  if (!file)
    return file.takeError();
  Footprint footprint;
  for (const object::SectionRef &section : (*file)->sections()) {
    if (section.isText())
      footprint.codeBytes += section.getSize();
    else if (section.isBerkeleyText() || section.isBerkeleyData())
      footprint.constantBytes += section.getSize();
  }
  FrameSizes depths;
  for (const Function &function : module)
    footprint.stackBytes =
        std::max(footprint.stackBytes, findDepth(function, frames, depths));
  return footprint;
}
