//===- Image.h - Image files as inputs --------------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_DATA_IMAGE_H
#define QOPT_LIB_FORMAT_DATA_IMAGE_H

#include "qopt/Format/Samples.h"

namespace mlir::qopt {

/// Decodes an image file, turns it upright, and gives it the size, channels and
/// type of `input`, which is [H, W], [H, W, C] or [C, H, W], with or without a
/// batch of one.
llvm::Expected<Array> readImage(llvm::StringRef file, const TensorSpec &input,
                                const ImageOptions &options);

/// Applies the mean and the deviation to `pixels`, which are float32 and have
/// the shape of such an `input`, and gives the result its type.
llvm::Expected<Array> normalizePixels(const Array &pixels,
                                      const TensorSpec &input,
                                      const ImageOptions &options);

} // namespace mlir::qopt

#endif // QOPT_LIB_FORMAT_DATA_IMAGE_H
