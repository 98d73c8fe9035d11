//===- ImportConvolutions.cpp - Convolutions ------------------------------===//

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

static StringRef getAutoPad(Node &n) {
  return n.getChoice("auto_pad",
                     {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// Shares `total` cells out between the two borders of `axis`.
static void sharePadding(Window &window, size_t axis, Dim total,
                         bool isOddCellLast) {
  window.before[axis] = isOddCellLast ? total / 2 : total - total / 2;
  window.after[axis] = total - window.before[axis];
}

std::optional<Window> Window::read(Node &n, Tensor x,
                                   ArrayRef<int64_t> kernel) {
  int64_t count = kernel.size();
  if (!n.b.require(count > 0 && x.rank() == count + 2 &&
                       *llvm::min_element(kernel) > 0,
                   "needs a window of static, positive extents for each axis "
                   "of its input after the first two"))
    return std::nullopt;
  Extents pads = n.getInts("pads", 2 * count, 0);
  Window window{Extents(kernel), n.getInts("strides", count, 1),
                n.getInts("dilations", count, 1),
                Dims(ArrayRef(pads).take_front(count)),
                Dims(ArrayRef(pads).take_back(count))};
  StringRef mode = getAutoPad(n);
  window.isAutomatic = mode == "SAME_UPPER";
  if (mode != "NOTSET")
    for (auto [axis, stride] : llvm::enumerate(window.strides)) {
      Dim extent = x.dim(axis + 2);
      Dim last = stride == 1 ? 1 : extent - (extent - 1) / stride * stride;
      sharePadding(window, axis,
                   mode == "VALID" ? 0 : max(window.getSpan(axis) - last, 0),
                   window.isAutomatic);
    }
  return n.b.hasFailed() ? std::nullopt : std::optional(window);
}

bool Window::isSame(Tensor x) const {
  return isAutomatic || llvm::all_of(llvm::seq(kernel.size()), [&](size_t i) {
           WindowAxis same{Padding::Same, kernel[i], strides[i], dilations[i]};
           WindowAxis valid = same;
           valid.padding = Padding::Valid;
           // With a stride of one, the borders are the same for any extent.
           Dim extent = strides[i] == 1 ? 1 : x.dim(i + 2);
           Dim padded = extent + before[i] + after[i];
           return padded.isKnown() &&
                  before[i].is(same.getPaddingBefore(extent.get())) &&
                  valid.getOutputExtent(padded.get()) ==
                      same.getOutputExtent(extent.get());
         });
}

Tensor onnx::withChannelsLast(Tensor x, function_ref<Tensor(Tensor)> layer) {
  x = x.moveAxis(1, -1);
  return (x.rank() == 3 ? layer(x.unsqueeze(1)).squeeze(1) : layer(x))
      .moveAxis(-1, 1);
}

Extents onnx::widen(ArrayRef<int64_t> values) {
  return values.size() == 1 ? Extents{1, values[0]} : Extents(values);
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

static Tensor convolve(Tensor x, Tensor weights, Tensor bias,
                       const Window &window, int64_t groups) {
  GraphBuilder &b = x.getBuilder();
  Dim channels = x.dim(1);
  if (!b.require(x.rank() <= 5, "has more than three spatial axes") ||
      !b.require(
          groups > 0 && weights.extent(0) % groups == 0 &&
              (!channels.isKnown() || channels.is(groups * weights.extent(1))),
          "has weights that do not fit its channels and groups"))
    return x;
  if (x.rank() == 5 && groups > 1 && b.requireRoom(groups)) {
    auto divide = [&](Tensor whole, int64_t axis) {
      return whole ? split(whole, axis, Dims(groups, whole.dim(axis) / groups))
                   : Tensors(groups);
    };
    Tensors parts;
    for (auto [input, filters, shift] :
         llvm::zip(divide(x, 1), divide(weights, 0), divide(bias, 0)))
      parts.push_back(convolve(input, filters, shift, window, /*groups=*/1));
    return concatenate(parts, 1);
  }

  Padding padding = window.isSame(x) ? Padding::Same : Padding::Valid;
  Extents strides = widen(window.strides), dilations = widen(window.dilations);
  if (weights.rank() == 3)
    weights = weights.unsqueeze(2);
  bool isLine = x.rank() == 3;
  return withChannelsLast(x, [&](Tensor image) {
    if (padding == Padding::Valid)
      image = image.pad(window.before, window.after, 0, 1 + isLine);
    if (image.rank() == 5)
      return image.apply<Conv3DOp>(weights.transpose({2, 3, 4, 1, 0}), bias,
                                   padding, strides, dilations);
    if (groups > 1 && weights.extent(1) == 1)
      return image.apply<DepthwiseConv2DOp>(weights.transpose({1, 2, 3, 0}),
                                            bias, padding, strides, dilations);
    return image.apply<Conv2DOp>(weights.moveAxis(1, -1), bias, padding,
                                 strides, dilations);
  });
}

static std::optional<Window> readFilterWindow(Node &n, Tensor x,
                                              Tensor weights) {
  ArrayRef<int64_t> kernel =
      weights.shape().drop_front(std::min<int64_t>(weights.rank(), 2));
  n.b.require(!n.has("kernel_shape") ||
                  ArrayRef(n.getInts("kernel_shape")) == kernel,
              "has a kernel_shape that its weights do not have");
  return Window::read(n, x, kernel);
}

Tensor onnx::buildConv(Node &n, Tensor x, Tensor weights, Tensor bias) {
  std::optional<Window> window = readFilterWindow(n, x, weights);
  return window ? convolve(x, weights, bias, *window, n.getInt("group", 1)) : x;
}

/// A transposed convolution is a plain one of its input spread apart, with the
/// weights turned around. The borders of `window` are cut from the result.
static Tensor convolveSpread(Tensor x, Tensor weights, Tensor bias,
                             Window window, int64_t groups) {
  GraphBuilder &b = x.getBuilder();
  Dim outputs = weights.dim(1) * groups, inputs = weights.dim(0) / groups;
  weights = weights.reshape(join({{groups, inputs}, weights.dims(1)}))
                .moveAxis(1, 2)
                .reshape(join({{outputs, inputs}, weights.dims(2)}))
                .apply<ReverseOp>(b.ints(weights.axesFrom(2)));
  for (auto [axis, stride] : llvm::enumerate(window.strides)) {
    if (stride > 1)
      x = x.unsqueeze(axis + 3)
              .pad(Dim(0), Dim(stride - 1), 0, axis + 3)
              .reshape(x.dimsWith(axis + 2, x.dim(axis + 2) * stride));
    window.before[axis] = window.getSpan(axis) - 1 - window.before[axis];
    window.after[axis] = window.getSpan(axis) - stride - window.after[axis];
    stride = 1;
  }
  return convolve(x, weights, bias, window, groups);
}

static Tensor importConvTranspose(Node &n) {
  Tensor x = n[0], weights = n[1], bias = n.find(2);
  std::optional<Window> window = readFilterWindow(n, x, weights);
  if (!window)
    return x;
  window->isAutomatic = false;
  int64_t count = window->kernel.size(), groups = n.getInt("group", 1);
  Extents extra = n.getInts("output_padding", count, 0);
  Extents wanted = n.getInts("output_shape");
  StringRef mode = getAutoPad(n);
  if (!n.b.require(wanted.empty() || std::ssize(wanted) >= count,
                   "needs an output_shape for each spatial axis"))
    return x;

  Dims full, cut;
  bool isSame = true;
  for (auto [axis, stride] : llvm::enumerate(window->strides)) {
    Dim extent = x.dim(axis + 2), &after = window->after[axis];
    int64_t overhang = window->getSpan(axis) - stride;
    full.push_back(extent * stride + overhang);
    if (!wanted.empty() || mode.starts_with("SAME")) {
      Dim total = wanted.empty()
                      ? Dim(overhang)
                      : full.back() - ArrayRef(wanted).take_back(count)[axis];
      total = total + extra[axis];
      sharePadding(*window, axis, max(total, 0), mode == "SAME_UPPER");
      if (!wanted.empty())
        after = after + min(total, 0);
    }
    after = after - extra[axis];
    cut.push_back(extent * stride);
    isSame &= overhang >= 0 && window->before[axis].is(overhang / 2) &&
              after.is(overhang - overhang / 2);
  }
  if (groups != 1 || count > 2 || *llvm::max_element(window->dilations) > 1 ||
      llvm::any_of(window->after, [](Dim width) { return width.get() < 0; }))
    return convolveSpread(x, weights, bias, *window, groups);

  if (count == 1)
    weights = weights.unsqueeze(2);
  Dims shape =
      join({x.dim(0), Dims(2 - count, 1), isSame ? cut : full, weights.dim(1)});
  Tensor result = withChannelsLast(x, [&](Tensor image) {
    Dims listed = shape;
    listed.front() = shape.front().isKnown() ? shape.front() : 1;
    return n.b.makeShaped<TransposeConvOp>(
        getExtents(shape), image.elementType(), n.b.list(listed),
        weights.moveAxis(0, -1), image, bias,
        isSame ? Padding::Same : Padding::Valid, widen(window->strides));
  });
  if (!isSame)
    for (auto [axis, extent] : llvm::enumerate(full))
      result = result.slice(axis + 2, window->before[axis],
                            extent - window->after[axis]);
  return result;
}

static Tensors importCausalConv(Node &n) {
  Tensor x = n[0], weights = n[1];
  int64_t taps = weights.extent(2), dilation = n.getInt("dilation", 1);
  if (!n.b.require(x.rank() == 3 && weights.rank() == 3, "needs rank 3") ||
      !n.b.require(dilation > 0, "needs a positive dilation"))
    return {};
  Tensor history = n.find(3) ? concatenate({n[3], x}, 2)
                             : x.pad(Dim(taps - 1) * dilation, Dim(0), 0, 2);
  Tensor y = convolve(history, weights, n.find(2),
                      {{taps}, {1}, {dilation}, {0}, {0}}, weights.extent(0));
  if (n.getChoice("activation", {"none", "silu", "swish"}) != "none")
    y = y * y.apply<LogisticOp>();
  return {y, history.slice(2, x.dim(2), INT32_MAX)};
}

static Tensor importFusedConv(Node &n) {
  Tensor y = buildConv(n, n[0], n[1], n.find(2));
  SmallVector<float> parameters = n.getFloats("activation_params");
  ArrayRef<float> rest = parameters;
  y = n.find(3) ? y + n[3] : y;
  return n.has("activation")
             ? activate(n.getString("activation"), y, rest, rest)
             : y;
}

static constexpr Operator kConvolutionOperators[] = {
    {"CausalConvWithState", importCausalConv},
    {"Conv", [](Node &n) { return buildConv(n, n[0], n[1], n.find(2)); }},
    {"ConvTranspose", importConvTranspose},
    {"com.microsoft.FusedConv", importFusedConv},
};

ArrayRef<Operator> onnx::getConvolutionOperators() {
  return kConvolutionOperators;
}
