//===- Image.cpp - Image files as inputs ----------------------------------===//

#include "Image.h"

#include "Bitmap.h"

#include "qopt/Support/Limits.h"

#include <cmath>

using namespace llvm;
using namespace mlir::qopt;

/// A photo that is decoded at a fraction of its size stays this many times as
/// large as the result, which then hardly differs.
static constexpr double kReductionMargin = 3;

namespace {
struct ImageLayout {
  size_t getIndex(size_t y, size_t x, size_t channel) const {
    return isChannelsFirst ? (channel * height + y) * width + x
                           : (y * width + x) * channels + channel;
  }

  int height, width, channels;
  bool isChannelsFirst = false;
};

/// The stored rows or columns that make one of the result, from `first` on.
struct Taps {
  int64_t first;
  SmallVector<float> weights;
};
} // namespace

static Expected<ImageLayout> getLayout(const TensorSpec &input) {
  ArrayRef<int64_t> shape = input.shape;
  if (shape.size() == 4 && shape.front() == 1)
    shape = shape.drop_front();
  auto extent = [&](int axis) { return static_cast<int>(shape[axis]); };
  auto isChannels = [&](int axis) {
    return is_contained({1, 3, 4}, shape[axis]);
  };
  if (int64_t count = countElements(shape); count > 0 && count <= kMaxPixels) {
    if (shape.size() == 2)
      return ImageLayout{extent(0), extent(1), 1};
    if (shape.size() == 3 && isChannels(2))
      return ImageLayout{extent(0), extent(1), extent(2)};
    if (shape.size() == 3 && isChannels(0))
      return ImageLayout{extent(1), extent(2), extent(0), true};
  }
  return createStringError("input '" + input.name + "' has the shape " +
                           formatShape(input.shape) +
                           ", which is not that of an image");
}

/// Returns the taps of the middle `count` pixels, once an axis of `stored`
/// pixels and the length `exact` is scaled to `scaled`. The filter is a
/// triangle that widens as the picture shrinks, like Pillow's bilinear one.
static std::vector<Taps> computeTaps(int64_t stored, double exact,
                                     double scaled, int count,
                                     bool isMirrored) {
  scaled = std::max<double>(scaled, count);
  double step = exact / scaled, radius = std::max(step, 1.0);
  std::vector<Taps> all;
  for (int index = 0; index < count; ++index) {
    double center = (std::floor((scaled - count) / 2) + index + 0.5) * step;
    if (isMirrored)
      center = exact - center;
    Taps &taps = all.emplace_back();
    taps.first = std::max<int64_t>(std::llround(center - radius), 0);
    int64_t end = std::min<int64_t>(std::llround(center + radius), stored);
    for (int64_t tap = taps.first; tap < end; ++tap)
      taps.weights.push_back(1 - std::abs(tap + 0.5 - center) / radius);
    double sum = sum_of(taps.weights, 0.0);
    for (float &weight : taps.weights)
      weight /= sum;
  }
  return all;
}

static bool isTurned(const Bitmap &bitmap) {
  return is_contained({5u, 6u, 7u, 8u}, bitmap.orientation);
}

/// Fills `pixels` with the upright picture: all of it, or its middle once the
/// shorter side is scaled to `shorterSide`.
static void resize(const Bitmap &bitmap, ImageLayout layout,
                   int64_t shorterSide, MutableArrayRef<float> pixels) {
  bool isTurned = ::isTurned(bitmap);
  auto scale = [&](double side) {
    return std::floor(side * shorterSide /
                      std::min(bitmap.exactWidth, bitmap.exactHeight));
  };
  std::vector<Taps> rows =
      computeTaps(bitmap.height, bitmap.exactHeight, scale(bitmap.exactHeight),
                  isTurned ? layout.width : layout.height,
                  is_contained({3u, 4u, 6u, 7u}, bitmap.orientation));
  std::vector<Taps> columns =
      computeTaps(bitmap.width, bitmap.exactWidth, scale(bitmap.exactWidth),
                  isTurned ? layout.height : layout.width,
                  is_contained({2u, 3u, 7u, 8u}, bitmap.orientation));

  using Color = std::array<float, 4>;
  auto accumulate = [](Color &sum, float weight, auto color) {
    for (size_t channel = 0; channel < sum.size(); ++channel)
      sum[channel] += weight * color[channel];
  };
  std::vector<Color> line;
  for (auto [y, row] : enumerate(rows)) {
    line.assign(bitmap.width, {});
    const Bitmap::Pixel *next = &bitmap.pixels[row.first * bitmap.width];
    for (float weight : row.weights)
      for (Color &sum : line)
        accumulate(sum, weight, *next++);

    for (auto [x, column] : enumerate(columns)) {
      Color color = {};
      for (auto [tap, weight] : enumerate(column.weights))
        accumulate(color, weight, line[column.first + tap]);
      if (layout.channels == 1)
        color[0] = 0.299f * color[0] + 0.587f * color[1] + 0.114f * color[2];
      for (int channel = 0; channel < layout.channels; ++channel)
        pixels[isTurned ? layout.getIndex(x, y, channel)
                        : layout.getIndex(y, x, channel)] =
            std::round(color[channel]);
    }
  }
}

Expected<Array> mlir::qopt::readImage(StringRef file, const TensorSpec &input,
                                      int64_t shorterSide) {
  Expected<ImageLayout> layout = getLayout(input);
  if (!layout)
    return layout.takeError();
  int64_t side =
      std::max<int64_t>({layout->height, layout->width, shorterSide});
  Expected<Bitmap> bitmap = Bitmap::decode(file, kReductionMargin * side);
  if (!bitmap)
    return bitmap.takeError();
  Array pixels(ElementType::Float32, input.shape);
  resize(*bitmap, *layout, shorterSide, pixels.getValues<float>());
  // A uint8 input takes the pixels as codes.
  if (input.type == ElementType::UInt8)
    return pixels.convertTo(ElementType::UInt8);
  return convertForTensor(pixels, input);
}

Error mlir::qopt::fitShapeToImage(TensorSpec &input, StringRef file,
                                  int64_t side) {
  Expected<Bitmap> bitmap = Bitmap::decode(file, kMaxPixels);
  if (!bitmap)
    return bitmap.takeError();
  std::array<int64_t, 2> sides = {bitmap->height, bitmap->width};
  if (isTurned(*bitmap))
    std::swap(sides[0], sides[1]);
  MutableArrayRef<int64_t> shape = input.shape;
  if (shape.size() == 4 && shape.consume_front() < 0)
    input.shape.front() = 1;
  if (shape.size() == 3 && shape.back() < 0 &&
      is_contained({1, 3, 4}, shape[0]))
    shape = shape.drop_front();
  for (auto [extent, own] : zip(shape, sides))
    if (extent < 0)
      extent = side > 0 ? side : own;
  return getLayout(input).takeError();
}

//===----------------------------------------------------------------------===//
// From pixels to real values
//===----------------------------------------------------------------------===//

static Expected<Array> normalize(const Array &pixels, TensorSpec input,
                                 const ImageOptions &scale) {
  input.shape.assign(pixels.getShape());
  Expected<ImageLayout> layout = getLayout(input);
  if (!layout)
    return layout.takeError();
  size_t channels = layout->channels;
  for (size_t count : {scale.mean.size(), scale.deviation.size()})
    if (count != 1 && count != channels)
      return createStringError("the mean and the deviation need one value, or "
                               "one for each of " +
                               Twine(channels) + " channels");
  if (is_contained(scale.deviation, 0.0f))
    return createStringError("the deviation must not be zero");

  Array reals(ElementType::Float32, input.shape);
  const float *from = pixels.getValues<float>().data();
  float *to = reals.getValues<float>().data();
  size_t step = layout->getIndex(0, 1, 0),
         area = reals.getNumElements() / channels;
  for (size_t channel = 0; channel < channels; ++channel) {
    float mean = scale.mean[channel % scale.mean.size()];
    float deviation = scale.deviation[channel % scale.deviation.size()];
    size_t index = layout->getIndex(0, 0, channel);
    for (size_t pixel = 0; pixel < area; ++pixel, index += step)
      to[index] = (from[index] - mean) / deviation;
  }
  return convertForTensor(reals, input);
}

namespace {
struct PixelSamples final : SampleSource {
  size_t size() const override { return source->size(); }

  Expected<Sample> read(size_t index) const override {
    Expected<Sample> sample = source->read(index);
    if (!sample)
      return sample;
    for (auto [array, input, scale] : zip_equal(*sample, inputs, scales))
      if (scale)
        if (Error error = normalize(array, input, *scale).moveInto(array))
          return error;
    return sample;
  }

  std::unique_ptr<SampleSource> source;
  std::vector<TensorSpec> inputs;
  std::vector<std::optional<ImageOptions>> scales;
};
} // namespace

Expected<std::unique_ptr<SampleSource>>
mlir::qopt::openPixels(OpenSamples open, ArrayRef<TensorSpec> inputs,
                       ArrayRef<std::optional<ImageOptions>> scales) {
  std::vector<TensorSpec> stored = inputs;
  for (auto [spec, scale] : zip_equal(stored, scales))
    if (scale)
      spec = {spec.name, spec.aliases, ElementType::Float32, spec.shape};
  auto samples = std::make_unique<PixelSamples>();
  if (Error error = open(stored).moveInto(samples->source))
    return error;
  samples->inputs = inputs;
  samples->scales = scales;
  return samples;
}

Expected<std::unique_ptr<SampleSource>>
mlir::qopt::openPixels(OpenSamples open, ArrayRef<TensorSpec> inputs,
                       const ImageOptions &scale) {
  std::vector<std::optional<ImageOptions>> scales;
  for (TensorSpec input : inputs) {
    replace(input.shape, int64_t{-1}, int64_t{1});
    // Beside other inputs, a matrix is more likely a batch of vectors.
    bool isImage = inputs.size() == 1 || (input.shape.size() > 2 &&
                                          expectedToOptional(getLayout(input)));
    scales.push_back(isImage ? std::optional(scale) : std::nullopt);
  }
  if (none_of(scales, [](const auto &each) { return each.has_value(); }))
    return createStringError("image-mean and image-std need an input with the "
                             "shape of an image");
  return openPixels(open, inputs, scales);
}
