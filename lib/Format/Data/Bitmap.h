//===- Bitmap.h - The pixels of an image file -------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_DATA_BITMAP_H
#define QOPT_LIB_FORMAT_DATA_BITMAP_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <array>
#include <vector>

namespace mlir::qopt {

inline constexpr llvm::StringLiteral kImageFormats =
    "JPEG, PNG, BMP, WebP, TIFF or GIF";

/// The first picture of a file, in the order in which it is stored.
struct Bitmap {
  /// Red, green, blue and alpha.
  using Pixel = std::array<uint8_t, 4>;

  /// Returns whether `start`, the first 16 bytes of a file or more, are those
  /// of one of `kImageFormats`.
  static bool recognize(llvm::StringRef start);

  /// A format that decodes sooner at a fraction of its size does so, as long as
  /// each side keeps `leastSide` pixels.
  static llvm::Expected<Bitmap> decode(llvm::StringRef file, double leastSide);

  int64_t width = 0, height = 0;
  std::vector<Pixel> pixels;
  /// The size of the picture in these pixels. After decoding at a fraction, it
  /// may end inside the last row or column.
  double exactWidth = 0, exactHeight = 0;
  /// As EXIF and TIFF number it, from 1 to 8.
  unsigned orientation = 1;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_FORMAT_DATA_BITMAP_H
