//===- PatchStage.cpp - Windows as pixels (im2col) ------------------------===//

#include "Emit/Stage.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
class PatchStage : public Stage {
public:
  PatchStage(KernelLibrary &library, const Layer &layer, Buffer &input,
             Buffer &output)
      : Stage(library, layer.op->getLoc(), &input, output), input(input),
        rows(layer.rows), columns(layer.columns) {}

  Span getInputRows(unsigned, Span outputs) const override {
    return rows.getInputs(outputs);
  }
  void schedule(Span outputs, std::vector<Call> &calls) override;

private:
  void copyWindow(KernelBuilder &b, Value source, Value destination) const;

  const Buffer &input;
  const Axis rows, columns;
  std::map<int64_t, func::FuncOp> kernels;
};
} // namespace

void PatchStage::copyWindow(KernelBuilder &b, Value source,
                            Value destination) const {
  // Taps without a gap between them are copied as one.
  int64_t bytes = input.getChannelOffset(input.channels), taps = columns.taps;
  int64_t tapStride = columns.dilation * input.getPixelStride();
  if (tapStride == bytes)
    bytes *= std::exchange(taps, 1);
  // Whole registers are fastest. What they copy too much is overwritten next,
  // or has no weight.
  int64_t copied =
      llvm::alignTo(bytes, std::min<int64_t>(target.core.registerBytes,
                                             llvm::PowerOf2Ceil(bytes)));
  constexpr int64_t kMostUnrolled = 16;
  b.forEachPiece(rows.taps, std::max<int64_t>(kMostUnrolled / taps, 1),
                 {source, destination},
                 {rows.dilation * input.getRowStride(), taps * bytes},
                 [&](ArrayRef<Value> at, int64_t count) {
                   for (int64_t row = 0; row < count; ++row)
                     for (int64_t tap = 0; tap < taps; ++tap)
                       copyBytes(b, target.core,
                                 b.advance(at[0], row * rows.dilation *
                                                          input.getRowStride() +
                                                      tap * tapStride),
                                 b.advance(at[1], (row * taps + tap) * bytes),
                                 copied);
                 });
}

void PatchStage::schedule(Span outputs, std::vector<Call> &calls) {
  auto emitRow = [&](KernelBuilder &b, ArrayRef<Value> row) {
    b.forEachPiece(
        columns.output, 1, row,
        {columns.stride * input.getPixelStride(), output.getPixelStride()},
        [&](ArrayRef<Value> at, int64_t) { copyWindow(b, at[0], at[1]); });
  };
  func::FuncOp &kernel = kernels[outputs.size()];
  if (!kernel)
    kernel = library.define(
        loc, "patches", 2, 0, [&](KernelBuilder &b, ValueRange arguments) {
          b.forEachPiece(
              outputs.size(), 1, {arguments[0], arguments[1]},
              {rows.stride * input.getRowStride(), output.getRowStride()},
              [&](ArrayRef<Value> row, int64_t) { emitRow(b, row); });
        });
  calls.push_back(
      {kernel,
       {input.at(rows.getOrigin(outputs.begin)), output.at(outputs.begin)},
       {}});
}

std::unique_ptr<Stage> conv::createPatchStage(KernelLibrary &library,
                                              const Layer &layer, Buffer &input,
                                              Buffer &output) {
  return std::make_unique<PatchStage>(library, layer, input, output);
}
