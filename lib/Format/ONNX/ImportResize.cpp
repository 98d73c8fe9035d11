//===- ImportResize.cpp - Resize and Upsample -----------------------------===//

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

Tensor onnx::weighCubic(Tensor distance, float a) {
  Tensor x = distance.apply<AbsOp>();
  return select(x <= 1, (x * (a + 2) - (a + 3)) * x * x + 1,
                select(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0));
}

namespace {
/// How one axis changes.
struct ResizedAxis {
  int64_t axis;
  Dim from, to;
  /// A scalar. It may differ from the ratio of the extents, which are whole.
  Tensor scale;
  float cropStart = 0, cropEnd = 1;

  /// Returns the factor, if the axis grows by a whole one; otherwise 0.
  int64_t getWholeFactor() const {
    float factor = scale.getSingleReal().value_or(0);
    return factor >= 1 && factor < 1 << 16 && factor == std::floor(factor)
               ? factor
               : 0;
  }
};

class Resize {
public:
  explicit Resize(Node &n);
  Tensor build() const;

private:
  void readAxes(Tensor scales, Tensor sizes, Tensor crop);
  /// Returns where in the input each cell of the result lies.
  Tensor locate(const ResizedAxis &axis, Tensor cells) const;
  Tensor roundToCell(Tensor positions) const;
  bool repeatsCells(const ResizedAxis &axis) const;
  Tensor buildAsOneOp() const;
  Tensor interpolate(Tensor x, const ResizedAxis &axis, Tensor positions) const;

  Node &n;
  GraphBuilder &b;
  StringRef mode, transform, rounding;
  float coefficient, outside;
  bool excludesOutside, antialiases;
  SmallVector<ResizedAxis> axes;
};
} // namespace

Resize::Resize(Node &n)
    : n(n), b(n.b), mode(n.getChoice("mode", {"nearest", "linear", "cubic"})),
      transform(
          n.getChoice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric",
                       "pytorch_half_pixel", "align_corners", "asymmetric",
                       "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
      rounding(
          n.getChoice("nearest_mode", {"round_prefer_floor",
                                       "round_prefer_ceil", "floor", "ceil"})),
      coefficient(n.getFloat("cubic_coeff_a", -0.75f)),
      outside(n.getFloat("extrapolation_value", 0)),
      excludesOutside(n.getInt("exclude_outside", 0)),
      antialiases(n.getInt("antialias", 0)) {
  auto findList = [&](int64_t index) {
    Tensor list = n.find(index);
    return list && !llvm::is_contained(list.shape(), 0) ? list : Tensor();
  };
  if (n.getOpset() >= 11 && n.getName() == "Resize") {
    readAxes(findList(2), findList(3), findList(1));
    return;
  }
  transform = "asymmetric";
  rounding = "";
  readAxes(n.has("scales") ? n.getTensor("scales") : n[1], {}, {});
}

void Resize::readAxes(Tensor scales, Tensor sizes, Tensor crop) {
  Tensor x = n[0];
  Extents listed = n.has("axes") ? n.getInts("axes") : x.axesFrom(0);
  int64_t count = listed.size();
  StringRef policy = n.getChoice("keep_aspect_ratio_policy",
                                 {"stretch", "not_larger", "not_smaller"});
  SmallVector<float> ends;
  if (transform == "tf_crop_and_resize" && crop)
    ends = crop.toReals();
  if (!b.require((scales || sizes) && count <= x.rank() &&
                     (sizes ? sizes : scales).shape() == ArrayRef(count) &&
                     (ends.empty() || std::ssize(ends) == 2 * count),
                 "needs a scale or a size for each axis"))
    return;

  Dims targets = sizes ? sizes.toDims() : Dims();
  auto toReal = [&](Dim dim) { return Term(dim).as(b, b.getF32Type()); };
  Tensor common;
  for (auto [i, axis] : llvm::enumerate(listed)) {
    Dim from = x.dim(axis);
    if (b.hasFailed())
      return;
    Tensor scale = sizes ? toReal(targets[i]) / from : scales.gather(i, 0);
    // An exporter passes a dynamic batch on as one of the sizes.
    bool isBatch = sizes && !from.isKnown() && !targets[i].isKnown() &&
                   x.rank() > 2 && x.normalize(axis) == 0;
    axes.push_back(
        {x.normalize(axis), from, from, isBatch ? b.real(1) : scale});
    ResizedAxis &resized = axes.back();
    if (int64_t factor = resized.getWholeFactor())
      resized.to = from * factor;
    else
      resized.to = sizes ? targets[i] : (scale * from).toDim();
    if (!ends.empty())
      std::tie(resized.cropStart, resized.cropEnd) = {ends[i], ends[count + i]};
    common = !common                  ? scale
             : policy == "not_larger" ? minimum(common, scale)
                                      : maximum(common, scale);
  }
  if (sizes && policy != "stretch")
    for (ResizedAxis &axis : axes) {
      axis.scale = common;
      axis.to = (common * axis.from + 0.5).toDim();
    }
  llvm::erase_if(axes, [](const ResizedAxis &axis) {
    return axis.getWholeFactor() == 1 && axis.cropStart == 0 &&
           axis.cropEnd == 1;
  });
}

Tensor Resize::locate(const ResizedAxis &axis, Tensor cells) const {
  Tensor at = cells.toFloat(), last = Term(axis.from - 1).like(at);
  Tensor isLong = Term(axis.to).like(at) > 1;
  if (transform == "asymmetric")
    return at / axis.scale;
  if (transform == "align_corners")
    return at * last / max(axis.to - 1, 1);
  if (transform == "tf_crop_and_resize")
    return select(isLong,
                  last * axis.cropStart + at * (axis.cropEnd - axis.cropStart) *
                                              last / max(axis.to - 1, 1),
                  last * (0.5 * (axis.cropStart + axis.cropEnd)));
  at = (at + 0.5) / axis.scale;
  if (transform == "tf_half_pixel_for_nn")
    return at;
  if (transform == "half_pixel_symmetric")
    at = at + (Term(axis.from) - Term(axis.to) / axis.scale) / 2;
  return transform == "pytorch_half_pixel" ? select(isLong, at - 0.5, 0)
                                           : at - 0.5;
}

Tensor Resize::roundToCell(Tensor at) const {
  if (rounding == "round_prefer_floor")
    return (at - 0.5).apply<CeilOp>();
  if (rounding == "round_prefer_ceil")
    return (at + 0.5).apply<FloorOp>();
  return rounding == "ceil" ? at.apply<CeilOp>() : at.apply<FloorOp>();
}

/// Returns whether nearest neighbours just repeat each cell.
bool Resize::repeatsCells(const ResizedAxis &axis) const {
  bool isCentered =
      transform.contains("half_pixel") && !transform.ends_with("nn");
  return axis.getWholeFactor() &&
         (isCentered
              ? rounding.starts_with("round")
              : (transform == "asymmetric" || transform.ends_with("nn")) &&
                    (rounding.empty() || rounding == "floor"));
}

/// Returns null unless one of the dialect's resizes does the same.
Tensor Resize::buildAsOneOp() const {
  Tensor x = n[0];
  if (x.rank() != 4 || !x.isFloat() || mode == "cubic")
    return {};
  // Models from TensorFlow have their channels last already.
  bool isChannelsLast = llvm::is_contained(
      llvm::map_range(axes, std::mem_fn(&ResizedAxis::axis)), 1);
  int64_t first = isChannelsLast ? 1 : 2;
  bool alignsCorners = transform == "align_corners";
  bool isCentered =
      transform == "half_pixel" || transform == "pytorch_half_pixel";
  Dims size = x.dims(first, first + 2);
  for (const ResizedAxis &axis : axes) {
    bool scaleIsRatio = axis.getWholeFactor() ||
                        (axis.from.isKnown() && axis.to.get() > 1 &&
                         axis.scale.getSingleReal() ==
                             float(axis.to.get()) / float(axis.from.get()));
    bool isLinear = alignsCorners ||
                    (scaleIsRatio && (isCentered || transform == "asymmetric"));
    if (axis.axis < first || axis.axis > first + 1 || antialiases ||
        !(mode == "nearest" ? repeatsCells(axis) : isLinear))
      return {};
    size[axis.axis - first] = axis.to;
  }
  auto resize = [&](Tensor image) {
    Extents shape = getExtents(join({image.dim(0), size, image.dim(3)}));
    // Centers keep the positions away from the borders between cells.
    return mode == "nearest"
               ? b.makeShaped<ResizeNearestNeighborOp>(
                     shape, x.elementType(), image, b.list(size),
                     /*align_corners=*/false, /*half_pixel_centers=*/true)
               : b.makeShaped<ResizeBilinearOp>(shape, x.elementType(), image,
                                                b.list(size), alignsCorners,
                                                isCentered);
  };
  return isChannelsLast ? resize(x) : withChannelsLast(x, resize);
}

Tensor Resize::interpolate(Tensor x, const ResizedAxis &axis,
                           Tensor positions) const {
  // Antialiasing stretches the filter as much as the axis shrinks.
  float stretch = 1;
  if (antialiases && b.require(axis.scale.getSingleReal() > 0,
                               "needs static extents to antialias"))
    stretch = std::clamp<float>(*axis.scale.getSingleReal(), 0x1p-20, 1);
  int64_t reach = std::ceil((mode == "cubic" ? 2 : 1) / stretch);
  positions = positions.unsqueeze(1);
  Tensor taps =
      positions.apply<FloorOp>() + (b.iota(2 * reach) - (reach - 1)).toFloat();
  Tensor distance = (taps - positions) * stretch;
  Tensor weights = mode == "cubic" ? weighCubic(distance, coefficient)
                                   : maximum(1 - distance.apply<AbsOp>(), 0);
  Tensor inside = clamp(taps, 0, axis.from - 1);
  if (excludesOutside)
    weights = select(equal(taps, inside), weights, 0);
  weights = weights / weights.reduce<SumOp>(1);
  weights = weights.reshape(
      join({weights.dims(),
            Dims(std::max<int64_t>(x.rank() - axis.axis - 1, 0), 1)}));
  return (x.gather(inside.toIndex(), axis.axis) * weights)
      .reduce<SumOp>(axis.axis + 1, /*keepDims=*/false);
}

Tensor Resize::build() const {
  Tensor x = n[0];
  if (b.hasFailed() || axes.empty())
    return x;
  if (Tensor result = buildAsOneOp())
    return result;
  b.require(mode == "nearest" || x.isFloat(), "can only interpolate floats");
  Tensor isInside;
  for (const ResizedAxis &axis : axes) {
    Tensor at = locate(axis, b.iota(axis.to));
    if (transform == "tf_crop_and_resize") {
      Tensor within =
          equal(at, clamp(at, 0, axis.from - 1)).along(axis.axis, x.rank());
      isInside = isInside ? isInside & within : within;
    }
    if (mode != "nearest") {
      x = interpolate(x, axis, at);
      continue;
    }
    // Before opset 11, an axis that shrinks rounds up.
    Tensor cells = rounding.empty() ? select(axis.scale < 1, at.apply<CeilOp>(),
                                             at.apply<FloorOp>())
                                    : roundToCell(at);
    x = x.gather(clamp(cells.toIndex(), 0, axis.from - 1), axis.axis);
  }
  return isInside ? select(isInside, x, outside) : x;
}

static Tensor importResize(Node &n) { return Resize(n).build(); }

static constexpr Operator kResizeOperators[] = {
    {"Resize", importResize},
    {"Upsample", importResize},
};

ArrayRef<Operator> onnx::getResizeOperators() { return kResizeOperators; }
