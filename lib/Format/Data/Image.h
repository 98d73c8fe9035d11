//===- Image.h - Image files as inputs --------------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_DATA_IMAGE_H
#define QOPT_LIB_FORMAT_DATA_IMAGE_H

#include "qopt/Format/Samples.h"

namespace mlir::qopt {

/// Decodes an image file, turns it upright, and gives it the size, channels and
/// type of `input`, which is [H, W], [H, W, C] or [C, H, W], with or without a
/// batch of one. `shorterSide` is as `ImageOptions::size`.
llvm::Expected<Array> readImage(llvm::StringRef file, const TensorSpec &input,
                                int64_t shorterSide);

/// Gives the dynamic extents of `input` those of an image file, or `side` if
/// that is not zero.
llvm::Error fitShapeToImage(TensorSpec &input, llvm::StringRef file,
                            int64_t side);

} // namespace mlir::qopt

#endif // QOPT_LIB_FORMAT_DATA_IMAGE_H
