//===- Buffer.h - A tensor in memory ----------------------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_BUFFER_H
#define QOPT_LIB_CODEGEN_CONV_BUFFER_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace mlir::qopt::conv {

/// An operand of a `kernel.call`.
struct Storage {
  Value tensor;
  /// The distance between two images of a batch.
  int64_t imageBytes = 0;
  /// The byte from which addresses count.
  int64_t origin = 0;
};

struct Address {
  const Storage *storage = nullptr;
  int64_t offset = 0;
};

/// The index map of an NHWC tensor: `[C / block][H][W][block]`.
struct Layout {
  /// Zero stands for all channels.
  int64_t block = 0;
  /// Whether each code is stored plus 128.
  bool isUnsigned = false;
  /// The columns of padding that are stored beside each row, and their code.
  int64_t left = 0, right = 0;
  int32_t padding = 0;
  /// The rows of padding that are stored above and below the image.
  int64_t top = 0, bottom = 0;
  /// Without blocks, each pixel has room for a multiple of this many channels.
  int64_t multiple = 1;

  bool isPlanar() const { return block == 1; }
  bool isPadded() const { return left || right || top || bottom; }
  /// Whether this is the tensor's own layout, which other ops can read.
  bool isPlain() const { return *this == Layout(); }
  auto operator<=>(const Layout &) const = default;
};

/// Holds one image of a tensor, or a window of its rows that slides down.
class Buffer : public Storage {
public:
  /// `lanes` is the most pixels of a plane that one store writes.
  Buffer(Value value, Layout layout, int64_t lanes)
      : Buffer(value, cast<ShapedType>(value.getType()).getShape(), layout,
               lanes) {}
  /// Holds the elements of `value` as an image of another NHWC `shape`.
  Buffer(Value value, ArrayRef<int64_t> shape, Layout layout, int64_t lanes);

  const Value value;
  const Layout layout;
  const Type element;
  /// The rows include those of padding.
  const int64_t rows, columns, channels;
  /// The rows held at once, and the first of them.
  int64_t capacity, top = 0;
  /// Whether its rows are written by more than one call.
  bool isBanded = false;
  /// Whether a reader may run past the last pixel, if the layout allows that.
  bool isOverread = true;

  int64_t getPixelStride() const;
  int64_t getRowStride() const {
    return (layout.left + columns + layout.right) * getPixelStride();
  }
  int64_t getBlockStride() const;
  int64_t getBlockCount() const;
  int64_t getChannelOffset(int64_t channel) const;
  int64_t getBytes() const;

  /// Whether a vector load may start at any of its bytes.
  bool hasSlack() const { return !layout.isPlain(); }

  /// The channels that have a place, including those that fill the last block.
  int64_t getStoredChannels() const {
    return llvm::alignTo(channels,
                         layout.block ? layout.block : layout.multiple);
  }

  /// Returns what the address of each pixel is a multiple of, up to a word.
  int getAlignment() const;

  /// The start of a row, before any stored padding.
  Address at(int64_t row) const { return {this, (row - top) * getRowStride()}; }

  /// The first pixel of a row of the image, within any stored padding.
  Address atImage(int64_t row) const {
    return {this, at(layout.top + row).offset + layout.left * getPixelStride()};
  }

private:
  const int64_t lanes;
};

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_BUFFER_H
