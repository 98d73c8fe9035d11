//===- Instrument.cpp - Mark the end of each layer ------------------------===//

#include "PassDetail.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_INSTRUMENTPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

/// Returns the names in the location of `op`: several, if it has been fused.
static ArrayAttr getNames(Operation *op) {
  SetVector<Attribute> names;
  op->getLoc()->walk([&](Location loc) {
    if (auto name = dyn_cast<NameLoc>(loc))
      names.insert(name.getName());
    return WalkResult::advance();
  });
  return ArrayAttr::get(op->getContext(), names.getArrayRef());
}

namespace {
struct InstrumentPass : qopt::impl::InstrumentPassBase<InstrumentPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto functions = module.getOps<func::FuncOp>();
    auto main = llvm::find_if(functions, [](auto f) { return f.isPublic(); });
    if (main == functions.end())
      return;
    auto b = OpBuilder::atBlockEnd(module.getBody());
    auto mark = func::FuncOp::create(b, module.getLoc(), kLayerEndSymbol,
                                     b.getFunctionType(b.getI32Type(), {}));
    mark.setPrivate();

    // A fill belongs to the op after it, which may still absorb it.
    SmallVector<Operation *> steps;
    for (Operation &op : (*main).front().without_terminator())
      if (!isMemoryEffectFree(&op) &&
          !isa<linalg::FillOp, memref::AllocOp, memref::LoadOp>(op))
        steps.push_back(&op);

    SmallVector<Attribute> layers;
    for (auto [index, op] : llvm::enumerate(steps)) {
      if (op != steps.back() && steps[index + 1]->getLoc() == op->getLoc())
        continue;
      b.setInsertionPointAfter(op);
      Value layer =
          arith::ConstantIntOp::create(b, op->getLoc(), layers.size(), 32);
      func::CallOp::create(b, op->getLoc(), mark, layer);
      layers.push_back(getNames(op));
    }
    module->setAttr(kLayersAttrName, b.getArrayAttr(layers));
  }
};
} // namespace
