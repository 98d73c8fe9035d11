//===- Audio.cpp - Spectrograms and their mel coefficients ----------------===//

// Eight bits would lose the quiet parts of a sound, so these ops stay in float.

#include "Expansions.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qopt;
using std::numbers::pi;

/// For each table that a few bytes of options can ask for.
static constexpr int64_t kMaxTable = 1 << 22;

Value tflite::expandSpectrogram(ShapedBuilder &shaped, Value audio,
                                int64_t window, int64_t stride,
                                bool isSquared) {
  RankedTensorType type = getTensorType(audio);
  if (type.getRank() != 2 || !type.hasStaticShape() || window < 2 ||
      window > type.getDimSize(0) || stride < 1)
    return nullptr;
  int64_t frames = 1 + (type.getDimSize(0) - window) / stride;
  if (frames > kMaxTable / window)
    return nullptr;
  SmallVector<int64_t> cells;
  for (int64_t cell : llvm::seq(frames * window))
    cells.push_back(cell / window * stride + cell % window);
  auto hann = llvm::map_to_vector(llvm::seq(window), [&](int64_t i) -> float {
    return 0.5 - 0.5 * std::cos(2 * pi * i / window);
  });

  shaped.stayInFloat();
  Value channels = shaped.apply<TransposeOp>(audio, shaped.ints({1, 0}));
  Value windows = shaped.reshape(
      shaped.apply<GatherOp>(channels, shaped.ints(cells), /*axis=*/1),
      {type.getDimSize(1), frames, 1, window});
  int64_t length = llvm::PowerOf2Ceil(window);
  Value spectrum = shaped.make<Rfft2DOp>(
      type.clone(ComplexType::get(type.getElementType())),
      shaped.apply<MulOp>(windows, shaped.reals(hann, window)),
      shaped.ints({1, length}));
  Value magnitudes =
      shaped.reshape(shaped.make<ComplexAbsOp>(type, spectrum),
                     {type.getDimSize(1), frames, length / 2 + 1});
  return isSquared ? shaped.apply<SquareOp>(magnitudes) : magnitudes;
}

static double toMel(double hertz) { return 1127 * std::log1p(hertz / 700); }

/// Returns a row for each band: a triangle over the bins, whose peaks are
/// evenly spaced in mel.
static std::vector<float> getFilters(int64_t bins,
                                     const tflite::MelOptions &options) {
  double hertzPerBin = 0.5 * options.sampleRate / (bins - 1);
  double low = toMel(options.lowest);
  double spacing = (toMel(options.highest) - low) / (options.bands + 1);
  // The kernel leaves out the bins within half a step of the lowest frequency.
  auto first = static_cast<int64_t>(1.5 + options.lowest / hertzPerBin);
  std::vector<float> filters(options.bands * bins);
  for (int64_t band : llvm::seq(options.bands))
    for (int64_t bin = first; bin < bins; ++bin)
      filters[band * bins + bin] = std::max(
          0.0, 1 - std::abs((toMel(bin * hertzPerBin) - low) / spacing -
                            (band + 1)));
  return filters;
}

Value tflite::expandMfcc(ShapedBuilder &shaped, Value spectrogram,
                         const MelOptions &options) {
  ArrayRef<int64_t> shape = getShape(spectrogram);
  int64_t bins = shape.size() == 3 ? shape.back() : 0, bands = options.bands;
  if (bins < 2 || options.lowest < 0 || options.highest <= options.lowest ||
      options.highest > options.sampleRate / 2 || options.coefficients < 1 ||
      options.coefficients > bands || bands > kMaxTable / std::max(bins, bands))
    return nullptr;
  std::vector<float> cosines;
  for (int64_t row : llvm::seq(options.coefficients))
    for (int64_t band : llvm::seq(bands))
      cosines.push_back(std::sqrt(2.0 / bands) *
                        std::cos(row * pi / bands * (band + 0.5)));

  shaped.stayInFloat();
  auto multiply = [&](Value input, ArrayRef<float> matrix, int64_t rows) {
    return shaped.apply<FullyConnectedOp>(
        input, shaped.reals(matrix, {rows, std::ssize(matrix) / rows}),
        /*bias=*/Value(), Activation::None, /*keep_num_dims=*/true);
  };
  Value mel = multiply(shaped.apply<SqrtOp>(spectrogram),
                       getFilters(bins, options), bands);
  return multiply(
      shaped.apply<LogOp>(shaped.apply<MaximumOp>(mel, shaped.real(1e-12))),
      cosines, options.coefficients);
}
