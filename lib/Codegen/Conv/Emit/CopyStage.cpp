//===- CopyStage.cpp - Changes of layout, and sliding rows ----------------===//

#include "Emit/Stage.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

/// Copies forward, so the source may overlap the end of the destination.
static void copyBytes(KernelBuilder &b, const TargetTable &table, Value source,
                      Value destination, int64_t count, bool flipsSign) {
  b.forEachPiece(
      count, table.hasLaneOperands ? 32 : table.byteLanes,
      {source, destination}, {1, 1}, [&](ArrayRef<Value> at, int64_t size) {
        Expr bytes = b.load(VectorType::get(size, b.getI8Type()), at[0]);
        b.store(flipsSign ? bytes ^ -128 : bytes, at[1]);
      });
}

namespace {
class CopyStage : public Stage {
public:
  using Stage::Stage;

  void schedule(Span rows, std::vector<Call> &calls) override;

private:
  void padRow(KernelBuilder &b, Value source, Value destination) const;
  void deinterleave(KernelBuilder &b, Value source, Value destination,
                    int64_t count, int64_t planeStride) const;
  void transpose(KernelBuilder &b, Value source, Value destination,
                 int64_t pixels) const;

  const Buffer &input = *inputs[0];
  std::map<int64_t, func::FuncOp> kernels;
};
} // namespace

void CopyStage::padRow(KernelBuilder &b, Value source,
                       Value destination) const {
  const Layout &layout = output.layout;
  int64_t bytes = getBytes(output.element);
  auto fill = [&](int64_t column, int64_t columns) {
    Type element = b.getIntegerType(8 * bytes);
    int64_t code = layout.isUnsigned ? layout.padding ^ -128 : layout.padding;
    b.forEachPiece(columns * output.channels, target.table.byteLanes / bytes,
                   b.advance(destination, column * output.getPixelStride()),
                   bytes, [&](ArrayRef<Value> at, int64_t size) {
                     b.store(b.constant(VectorType::get(size, element), code),
                             at[0]);
                   });
  };
  fill(0, layout.left);
  copyBytes(b, target.table, source,
            b.advance(destination, layout.left * output.getPixelStride()),
            input.getRowStride(), layout.isUnsigned);
  fill(layout.left + output.columns, layout.right);
}

/// Splits a strip of pixels into `count` planes with one structure load.
void CopyStage::deinterleave(KernelBuilder &b, Value source, Value destination,
                             int64_t count, int64_t planeStride) const {
  int64_t lanes = target.table.byteLanes;
  Value bytes = b.load(VectorType::get(count * lanes, b.getI8Type()), source);
  for (int64_t plane = 0; plane < count; ++plane) {
    SmallVector<int32_t> order;
    for (int64_t lane = 0; lane < lanes; ++lane)
      order.push_back(lane * count + plane);
    b.store(b.shuffle(bytes, order), destination, plane * planeStride);
  }
}

void CopyStage::transpose(KernelBuilder &b, Value source, Value destination,
                          int64_t pixels) const {
  struct Dimension {
    int64_t size;
    int64_t strides[2];
  };
  Dimension inner = {pixels, {input.getPixelStride(), output.getPixelStride()}};
  Dimension outer = {input.channels,
                     {input.getChannelOffset(1), output.getChannelOffset(1)}};
  // Strided accesses cost by the lane, so take the axis that wastes fewer.
  int64_t lanes = target.table.byteLanes;
  auto getWidth = [&](int64_t size) {
    return std::max<int64_t>(llvm::PowerOf2Ceil(size), lanes / 8);
  };
  auto getCost = [&](const Dimension &along, const Dimension &across) {
    int64_t rest = along.size % lanes;
    return across.size * (along.size - rest + (rest ? getWidth(rest) + 8 : 0));
  };
  if (getCost(outer, inner) < getCost(inner, outer))
    std::swap(inner, outer);

  auto copy = [&](ArrayRef<Value> at, int64_t size) {
    int64_t width = getWidth(size);
    Value bytes =
        inner.strides[0] == 1
            ? b.slice(b.load(VectorType::get(size, b.getI8Type()), at[0]), 0,
                      width)
            : target.loadStrided(b, at[0], inner.strides[0], size, width);
    if (inner.strides[1] == 1)
      b.store(b.slice(bytes, 0, size), at[1]);
    else
      target.storeStrided(b, bytes, at[1], inner.strides[1], size);
  };
  b.forEachPiece(inner.size, lanes, {source, destination}, inner.strides,
                 [&](ArrayRef<Value> strip, int64_t size) {
                   if (size == lanes && inner.strides[0] == outer.size &&
                       outer.size <= 4 && inner.strides[1] == 1)
                     return deinterleave(b, strip[0], strip[1], outer.size,
                                         outer.strides[1]);
                   b.forEachPiece(
                       outer.size, 1, strip, outer.strides,
                       [&](ArrayRef<Value> at, int64_t) { copy(at, size); });
                 });
}

void CopyStage::schedule(Span rows, std::vector<Call> &calls) {
  func::FuncOp &kernel = kernels[rows.size()];
  if (!kernel)
    kernel = library.define(
        loc, "copy", 2, 0, [&](KernelBuilder &b, ValueRange arguments) {
          if (input.layout.isPlanar() || output.layout.isPlanar())
            return transpose(b, arguments[0], arguments[1],
                             rows.size() * input.columns);
          b.forEachPiece(
              rows.size(), 1, {arguments[0], arguments[1]},
              {input.getRowStride(), output.getRowStride()},
              [&](ArrayRef<Value> at, int64_t) { padRow(b, at[0], at[1]); });
        });
  calls.push_back({kernel, {input.at(rows.begin), output.at(rows.begin)}, {}});
}

std::unique_ptr<Stage> conv::createCopyStage(KernelLibrary &library,
                                             Location loc, Buffer &input,
                                             Buffer &output) {
  return std::make_unique<CopyStage>(library, loc, &input, output);
}

Call conv::slideRows(KernelLibrary &library, Location loc, const Buffer &buffer,
                     Span rows) {
  int64_t stride = buffer.getBlockStride();
  func::FuncOp kernel = library.define(
      loc, "slide", 2, 0, [&](KernelBuilder &b, ValueRange arguments) {
        b.forEachPiece(buffer.getBlockCount(), 1, {arguments[0], arguments[1]},
                       {stride, stride}, [&](ArrayRef<Value> at, int64_t) {
                         copyBytes(b, library.target.table, at[0], at[1],
                                   rows.size() * buffer.getRowStride(),
                                   /*flipsSign=*/false);
                       });
      });
  return {kernel, {buffer.at(rows.begin), buffer.at(buffer.top)}, {}};
}
