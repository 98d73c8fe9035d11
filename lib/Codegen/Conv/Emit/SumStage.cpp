//===- SumStage.cpp - The sum of each channel over an image ---------------===//

#include "Emit/Stage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
/// Adds rows to its output as they come, so its rows are those of its input.
class SumStage : public Stage {
public:
  SumStage(KernelLibrary &library, const Layer &layer, Buffer &input,
           Buffer &output);

  int64_t getRowCount() const override { return input.rows; }
  void schedule(Span rows, std::vector<Call> &calls) override;

private:
  /// Returns the sums of a block, or of `channels` channels of each pixel.
  Value sumPixels(KernelBuilder &b, Value source, int64_t pixels,
                  int64_t channels) const;

  const Buffer &input;
  Address starts;
  std::map<int64_t, func::FuncOp> kernels;
};
} // namespace

SumStage::SumStage(KernelLibrary &library, const Layer &layer, Buffer &input,
                   Buffer &output)
    : Stage(library, layer.op->getLoc(), &input, output), input(input) {
  int64_t storedZero =
      layer.inputZeroPoint + (input.layout.isUnsigned ? 128 : 0);
  RecordTable &table = tables.emplace_back(4);
  table.count = 1;
  starts = {
      &table,
      table.reserve({}, 4 * layer.outputs, [=](int64_t, ByteWriter &writer) {
        for (int64_t c = 0; c < layer.outputs; ++c)
          writer.put(layer.getBias(c) - storedZero * layer.getTapCount(), 4);
      })};
}

Value SumStage::sumPixels(KernelBuilder &b, Value source, int64_t pixels,
                          int64_t channels) const {
  // A vector holds as many pixels of a block as fit.
  int64_t block = input.layout.block;
  int64_t together =
      block ? std::clamp<int64_t>(std::max<int64_t>(target.core.byteLanes, 32) /
                                      block,
                                  1, llvm::PowerOf2Ceil(pixels))
            : 1;
  int64_t lanes = block ? together * block : channels;
  unsigned width = llvm::divideCeil(pixels, together) <= 128 ? 16 : 32;
  auto sumType = VectorType::get(lanes, b.getIntegerType(width));
  auto extend = [&](Value bytes) -> Value {
    if (input.layout.isUnsigned)
      return arith::ExtUIOp::create(b, sumType, bytes);
    return arith::ExtSIOp::create(b, sumType, bytes);
  };

  Value state[] = {b.constant(sumType, 0), source};
  auto addPixels = [&](int64_t count) {
    Expr bytes = b.load(VectorType::get(lanes, b.getI8Type()), state[1]);
    if (count < together) {
      SmallVector<int8_t> mask(count * block, -1);
      mask.resize(lanes, 0);
      bytes = bytes &
              arith::ConstantOp::create(
                  b, DenseElementsAttr::get(
                         VectorType::get(lanes, b.getI8Type()), ArrayRef(mask)))
                  .getResult();
    }
    state[0] = b.expr(state[0]) + extend(bytes);
    state[1] = b.advance(state[1], count * input.getPixelStride());
  };
  b.repeat(pixels / together, state, [&] { addPixels(together); });
  if (pixels % together)
    addPixels(pixels % together);

  Expr sums = b.expr(state[0]).toInt(32);
  if (block == 1)
    return b.spread(
        vector::ReductionOp::create(b, vector::CombiningKind::ADD, sums), 1);
  for (; together > 1; together /= 2) {
    lanes /= 2;
    sums = b.slice(sums, 0, lanes) + b.slice(sums, lanes, lanes);
  }
  return b.slice(sums, 0, channels);
}

void SumStage::schedule(Span rows, std::vector<Call> &calls) {
  auto emit = [&](KernelBuilder &b, ValueRange arguments) {
    int64_t block = input.layout.block;
    b.forEachPiece(input.channels, block ? block : target.core.byteLanes,
                   {arguments[0], arguments[1], arguments[2]},
                   {block ? input.getBlockStride() / block : 1, 4, 4},
                   [&](ArrayRef<Value> at, int64_t channels) {
                     Value sums = sumPixels(
                         b, at[0], rows.size() * input.columns, channels);
                     b.store(b.load(sums.getType(), at[1]) + sums, at[2]);
                   });
  };
  func::FuncOp &kernel = kernels[rows.size()];
  if (!kernel)
    kernel = library.define(loc, "sum", 3, 0, emit);
  calls.push_back(
      {kernel,
       {input.at(rows.begin), rows.begin ? output.at(0) : starts, output.at(0)},
       {}});
}

std::unique_ptr<Stage> conv::createSumStage(KernelLibrary &library,
                                            const Layer &layer, Buffer &input,
                                            Buffer &output) {
  return std::make_unique<SumStage>(library, layer, input, output);
}
