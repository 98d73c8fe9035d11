//===- Stage.cpp - One pass over the rows of a tensor ---------------------===//

#include "Emit/Stage.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

func::FuncOp
KernelLibrary::define(Location loc, StringRef name, int pointers, int counts,
                      function_ref<void(KernelBuilder &, ValueRange)> body) {
  KernelBuilder b(loc, loc.getContext());
  SmallVector<Type> types(pointers, b.getPointerType());
  types.append(counts, b.getIndexType());
  auto kernel =
      func::FuncOp::create(loc, (name + "_" + Twine(kernels.size())).str(),
                           b.getFunctionType(types, {}));
  b.setInsertionPointToStart(kernel.addEntryBlock());
  body(b, kernel.getArguments());
  func::ReturnOp::create(b);
  if (target.core.avoidsPairs && counts)
    kernel.walk([](LLVM::LoadOp load) {
      // LLVM merges no volatile load with another.
      load.setVolatile_(isa<VectorType>(load.getType()));
    });
  if (target.core.isInOrder)
    KernelBuilder::hoistAddresses(kernel);

  constexpr auto kFlags = OperationEquivalence::IgnoreLocations;
  llvm::hash_code hash = llvm::hash_value(types.size());
  kernel.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(
                  op, OperationEquivalence::ignoreHashValue,
                  OperationEquivalence::ignoreHashValue, kFlags));
  });
  for (func::FuncOp other :
       llvm::make_second_range(llvm::make_range(kernels.equal_range(hash))))
    if (OperationEquivalence::isRegionEquivalentTo(&kernel.getBody(),
                                                   &other.getBody(), kFlags)) {
      kernel.erase();
      return other;
    }

  kernel.setPrivate();
  kernel.setNoInline(true);
  if (target.core.isInOrder)
    kernel->setAttr("passthrough", b.getStrArrayAttr({"qopt-keep-order"}));
  symbols.insert(kernel, module.getBody()->end());
  kernels.emplace(hash, kernel);
  return kernel;
}

Span Stage::toImage(Span rows) const {
  const Layout &layout = output.layout;
  auto clamp = [&](int64_t row) {
    return std::clamp<int64_t>(row - layout.top, 0,
                               getRowCount() - layout.top - layout.bottom);
  };
  return {clamp(rows.begin), clamp(rows.end)};
}

void Stage::scheduleStored(Span rows, std::vector<Call> &calls) {
  const Layout &layout = output.layout;
  auto fill = [&](Span padding) {
    if (padding.size() > 0)
      calls.push_back(fillRows(library, loc, output, padding));
  };
  // Rows slide with their padding, so that beside them is written only once.
  bool fillsAll = layout.isPadded() && !padsColumns();
  if (!fillsAll)
    fill({rows.begin, std::min(rows.end, layout.top)});
  else if (rows.begin == 0)
    fill({0, output.capacity});
  if (Span image = toImage(rows); image.size())
    schedule(image, calls);
  if (!fillsAll || output.capacity < output.rows)
    fill({std::max(rows.begin, getRowCount() - layout.bottom), rows.end});
}

Window::Window(const Axis &axis, Span outputs)
    : size(outputs.size()),
      inside(findInside(axis.getOrigin(outputs.begin), 1, axis.getExtent(size),
                        {0, axis.input})) {}

SmallVector<WindowRun> conv::cutIntoWindows(const Axis &axis, Span outputs,
                                            int64_t size) {
  SmallVector<WindowRun> runs;
  for (int64_t first = outputs.begin; first < outputs.end; first += size) {
    Window window(axis, {first, std::min(first + size, outputs.end)});
    if (runs.empty() || runs.back().window != window)
      runs.push_back({window, first, 0});
    ++runs.back().count;
  }
  return runs;
}
