//===- ImportDetection.cpp - Suppression, and regions of interest ---------===//

#include "Formulas.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

/// Each class of each image is suppressed by an op of its own. A dynamic batch
/// is taken to be 1.
static Tensor importNonMaxSuppression(Node &n) {
  GraphBuilder &b = n.b;
  Tensor boxes = n[0], scores = n[1];
  if (!b.require(boxes.rank() == 3 && scores.rank() == 3,
                 "needs boxes and scores of rank 3"))
    return boxes;
  int64_t images = std::max<int64_t>(scores.dim(0).get(), 1);
  int64_t classes = scores.extent(1);
  boxes = boxes.reshape({images, scores.dim(2), 4});
  scores = scores.reshape({images * classes, scores.dim(2)});
  if (n.getInt("center_point_box", 0)) {
    Tensor centers = boxes.slice(2, 0, 2), halves = boxes.slice(2, 2, 4) * 0.5;
    boxes = concatenate({centers - halves, centers + halves}, 2);
  }
  auto getLimit = [&](int64_t input, double fallback) {
    return n.find(input) ? n[input].reshape({}) : b.real(fallback);
  };
  // The dialect's op also suppresses at an overlap that equals the limit.
  Tensor overlap = getLimit(3, 0) * (1 + FLT_EPSILON) + FLT_MIN;
  Tensor least = getLimit(4, -kInfinity);
  Dim most = n.find(2) ? n[2].toDim() : 0;
  Dim bound = min(most, scores.dim(1));
  int64_t slots = bound.isKnown()                          ? bound.get()
                  : most.isKnown() && most.get() < 1 << 16 ? most.get()
                                                           : scores.extent(1);
  slots = std::max<int64_t>(slots, 1);

  Tensors chosen, counts;
  b.requireRoom(images * classes);
  for (int64_t row = 0; row < images * classes && !b.hasFailed(); ++row) {
    int64_t image = row / classes;
    Tensors results = b.makeSeveral<NonMaxSuppressionV4Op>(
        RankedTensorType::get(slots, b.getI32Type()),
        RankedTensorType::get({}, b.getI32Type()), boxes.gather(image, 0),
        scores.gather(row, 0), b.scalar(slots, b.getI32Type()), overlap, least);
    chosen.push_back(results[0]);
    counts.push_back(results[1].reshape({1, 1}));
  }
  if (b.hasFailed())
    return boxes;
  Tensor owners = b.iota(images * classes).unsqueeze(1);
  owners = owners.broadcastTo({images * classes, slots}).reshape({-1, 1});
  Tensor rows = concatenate({owners / classes, floorMod(owners, classes),
                             concatenate(chosen, 0).unsqueeze(1)},
                            1);
  Tensor isChosen = b.iota(slots) < minimum(concatenate(counts, 0), most);
  return rows.cast(b.getI64Type())
      .gather(findTrue(isChosen.flatten()).flatten(), 0);
}

/// Returns the two cells that each of `count` points reads along an axis of
/// `extent` cells. The points are spread from `begin` over `length`.
static std::array<Tap, 2> findTaps(Tensor begin, Tensor length, int64_t count,
                                   Dim extent) {
  GraphBuilder &b = begin.getBuilder();
  Tensor at = begin.unsqueeze(1) +
              length.unsqueeze(1) * ((b.iota(count).toFloat() + 0.5) / count);
  Tensor isNear = ((at >= -1) & (at <= extent)).toFloat();
  at = clamp(at, 0, extent - 1);
  Tensor low = at.apply<FloorOp>(), share = (at - low) * isNear;
  return {{{low.toIndex(), isNear - share},
           {minimum(low.toIndex() + 1, extent - 1), share}}};
}

static Tensor importRoiAlign(Node &n) {
  Tensor x = n[0];
  int64_t sizes[] = {n.getInt("output_height", 1), n.getInt("output_width", 1)};
  int64_t points = n.getInt("sampling_ratio", 0);
  bool takesMaximum = n.getChoice("mode", {"avg", "max"}) == "max";
  bool isAligned =
      n.getOpset() >= 16 &&
      n.getChoice("coordinate_transformation_mode",
                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  if (!n.b.require(x.rank() == 4 && sizes[0] > 0 && sizes[1] > 0,
                   "needs images, and a positive size") ||
      !n.b.require(points > 0,
                   "needs a positive sampling_ratio, since the data "
                   "would otherwise say how many points it reads"))
    return x;
  Tensor regions =
      n[1] * n.getFloat("spatial_scale", 1) - (isAligned ? 0.5 : 0);
  std::array<Tap, 2> taps[2];
  for (int axis : {0, 1}) {
    // A region begins with its x.
    Tensor begin = regions.gather(1 - axis, 1);
    Tensor length = regions.gather(3 - axis, 1) - begin;
    taps[axis] = findTaps(begin, isAligned ? length : maximum(length, 1),
                          sizes[axis] * points, x.dim(axis + 2));
  }

  Tensor pixels = x.moveAxis(1, -1).reshape({-1, x.dim(1)}), result;
  Tensor firstRows = n[2].toIndex().unsqueeze(1) * x.dim(2);
  for (Tap row : taps[0])
    for (Tap column : taps[1]) {
      Tensor cells = (firstRows + row.cell).unsqueeze(2) * x.dim(3) +
                     column.cell.unsqueeze(1);
      Tensor weights = row.weight.unsqueeze(2) * column.weight.unsqueeze(1);
      Tensor term = pixels.gather(cells, 0) * weights.unsqueeze(3);
      result = !result        ? term
               : takesMaximum ? maximum(result, term)
                              : result + term;
    }
  result = result.reshape({-1, sizes[0], points, sizes[1], points, x.dim(1)});
  return (takesMaximum ? result.reduce<ReduceMaxOp>({2, 4}, false)
                       : result.reduce<MeanOp>({2, 4}, false))
      .moveAxis(-1, 1);
}

static constexpr Operator kDetectionOperators[] = {
    {"NonMaxSuppression", importNonMaxSuppression},
    {"RoiAlign", importRoiAlign},
};

ArrayRef<Operator> onnx::getDetectionOperators() { return kDetectionOperators; }
