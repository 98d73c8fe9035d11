//===- Selection.cpp - Arg-max, top-k and suppression of boxes ------------===//
//
// None of these sorts. Each choice is a maximum and then the first position
// that holds it: two reductions that vectorize, and that settle ties as a
// stable sort does.
//
//===----------------------------------------------------------------------===//

#include "Families.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

/// Returns the first position along `axis` where `holds`, or else the last.
static Value findFirst(TensorBuilder &b, ValueRange tensors, int64_t axis,
                       function_ref<Expr(Exprs, Expr position)> holds) {
  return b.reduce(tensors, axis, Reduction::Min, [&](Exprs x) {
    Expr position = b.position(getRank(tensors[0])).toInt(32);
    return position.where(holds(x, position), getShape(tensors[0])[axis] - 1);
  });
}

static Value findFirst(TensorBuilder &b, Value tensor, Value wanted,
                       int64_t axis) {
  return findFirst(b, {tensor, wanted}, axis,
                   [](Exprs x, Expr) { return x[0].eq(x[1]); });
}

static Value convert(TensorBuilder &b, Value tensor, Value like) {
  Type type = getElementTypeOrSelf(like);
  if (getElementTypeOrSelf(tensor) == type)
    return tensor;
  return b.map(tensor, [&](Exprs x) { return x[0].to(type); });
}

static Lowered lowerArg(Operation *op, ValueRange operands, TensorBuilder &b) {
  Value input = operands[0];
  FailureOr<Shape> axis = requireAxes(op, op->getOperand(1), getRank(input));
  if (failed(axis))
    return failure();
  if (getElementTypeOrSelf(input).isInteger(1))
    input = b.map(input, [](Exprs x) { return x[0].toInt(8); });
  Value best = b.reduce(input, *axis,
                        isa<ArgMaxOp>(op) ? Reduction::Max : Reduction::Min);
  return convert(b, findFirst(b, input, best, axis->front()), op->getResult(0));
}

/// Returns the `k` greatest values of each of the rows, and their positions.
static std::pair<Value, Value> takeGreatest(TensorBuilder &b, Value rows,
                                            int64_t k) {
  int64_t count = getShape(rows)[0];
  Type type = getElementTypeOrSelf(rows);
  Value least = b.identity(Reduction::Max, type);
  // What is left comes after the last choice, in the order of the result.
  auto isLeft = [](Exprs x, Expr position) {
    return (x[0] < x[1]) | (x[0].eq(x[1]) & (position > x[2]));
  };
  SmallVector<Value> chosen = b.iterate(
      k,
      {b.empty({k, count, 1}, type), b.empty({k, count, 1}, b.getI32Type()),
       b.fill({count, 1}, b.identity(Reduction::Min, type)),
       b.fill({count, 1}, b.int32(-1))},
      [&](Expr i, ValueRange sofar) {
        Value best = b.reduce(
            {rows, sofar[2], sofar[3]}, 1, Reduction::Max, [&](Exprs x) {
              return x[0].where(isLeft(x, b.position(2).toInt(32)), least);
            });
        Value first = findFirst(b, {rows, sofar[2], sofar[3], best}, 1,
                                [&](Exprs x, Expr position) {
                                  return x[0].eq(x[3]) & isLeft(x, position);
                                });
        return SmallVector<Value>{b.insertRow(best, sofar[0], i),
                                  b.insertRow(first, sofar[1], i), best, first};
      });
  auto arrange = [&](Value byRank) {
    return b.transpose(b.reshape(byRank, {k, count}), {1, 0});
  };
  return {arrange(chosen[0]), arrange(chosen[1])};
}

static Lowered lowerTopK(TopKOp op, TopKOp::Adaptor adaptor, TensorBuilder &b) {
  Value rows =
      b.reshape(adaptor.getInput(), {-1, getShape(op.getInput()).back()});
  auto [values, positions] =
      takeGreatest(b, rows, getShape(op.getValues()).back());
  return SmallVector<Value>{values, convert(b, positions, op.getIndices())};
}

//===----------------------------------------------------------------------===//
// Non-maximum suppression
//===----------------------------------------------------------------------===//

/// The score of a box that cannot be chosen.
static constexpr float kOut = -INFINITY;

/// Boxes are `ymin`, `xmin`, `ymax` and `xmax`.
static Expr getIntersectionOverUnion(Exprs p, Exprs q) {
  auto getArea = [](Exprs box) {
    return (box[2] - box[0]) * (box[3] - box[1]);
  };
  auto getOverlap = [&](int axis) {
    return (p[axis + 2].min(q[axis + 2]) - p[axis].max(q[axis])).max(0);
  };
  Expr first = getArea(p), second = getArea(q), height = getOverlap(0);
  Expr shared = height * getOverlap(1);
  return (shared / (first + second - shared))
      .where((first > 0) & (second > 0), 0);
}

namespace {
/// Chosen boxes, best first; the score of one that is missing is `kOut`.
struct Choices {
  Value scores, classes, boxes;

  /// Returns `body` of each choice, or zero for a missing one.
  Value map(TensorBuilder &b, ArrayRef<int64_t> shape,
            TensorBuilder::Body body) const {
    return b.generate(shape, [&](Exprs at) {
      return b.wrap(body(at)).where(b.extract(scores, at[0]) > kOut, 0);
    });
  }

  Value count(TensorBuilder &b, Type type) const {
    return b.reduce(scores, 0, Reduction::Add,
                    [&](Exprs x) { return (x[0] > kOut).to(type); });
  }
};
} // namespace

/// Chooses the best of `[classes, N]` scores `count` times, and at most
/// `perClass` times in a class. After each choice, `suppress` gives the other
/// boxes of its class new scores from their overlap with it. `corners` holds
/// four tensors `[N]`.
static Choices choose(TensorBuilder &b, Value scores, ValueRange corners,
                      int64_t count, int64_t perClass,
                      function_ref<Expr(Expr score, Expr overlap)> suppress) {
  int64_t classes = getShape(scores)[0], boxes = getShape(scores)[1];
  Type i32 = b.getI32Type();
  SmallVector<Value> results = b.iterate(
      count,
      {b.empty(count, b.getF32Type()), b.empty(count, i32), b.empty(count, i32),
       scores, b.fill(classes, b.int32(0))},
      [&](Expr i, ValueRange sofar) {
        Value all = b.reshape(sofar[3], -1);
        Value best = b.reduce(all, 0, Reduction::Max);
        Expr flat = b.extractOnly(findFirst(b, all, best, 0));
        Expr kind = flat / boxes, box = flat % boxes,
             score = b.extractOnly(best);
        Expr taken = b.extract(sofar[4], kind) + 1;
        auto chosen = llvm::map_to_vector(
            corners, [&](Value corner) { return b.extract(corner, box); });

        SmallVector<Value> inputs(corners);
        inputs.push_back(b.extractRow(sofar[3], kind.toIndex()));
        Value row = b.map(inputs, [&](Exprs x) {
          Expr stays = (taken < perClass) & b.position(0).toInt(32).ne(box);
          return suppress(x[4], getIntersectionOverUnion(chosen, x))
              .where(stays, kOut);
        });
        return SmallVector<Value>{b.replace(score, sofar[0], i),
                                  b.replace(kind, sofar[1], i),
                                  b.replace(box, sofar[2], i),
                                  b.insertRow(row, sofar[3], kind.toIndex()),
                                  b.replace(taken, sofar[4], kind)};
      });
  return {results[0], results[1], results[2]};
}

static Lowered lowerSuppression(Operation *op, ValueRange operands,
                                TensorBuilder &b) {
  SmallVector<Value> corners;
  for (int corner : llvm::seq(4))
    corners.push_back(b.generate(getShape(operands[1]), [&](Exprs at) {
      Expr p = b.extract(operands[0], {at[0], b.index(corner % 2)});
      Expr q = b.extract(operands[0], {at[0], b.index(corner % 2 + 2)});
      return corner < 2 ? p.min(q) : p.max(q);
    }));
  Expr overlapLimit = b.extractOnly(operands[3]);
  Expr scoreLimit = b.extractOnly(operands[4]);
  auto admit = [&](Expr score) {
    return score.where(score > scoreLimit, kOut);
  };
  bool isSoft = isa<NonMaxSuppressionV5Op>(op);
  Expr sigma = isSoft ? b.extractOnly(operands[5]) : scoreLimit.like(0);

  Value scores = b.map(b.reshape(operands[1], {1, -1}),
                       [&](Exprs x) { return admit(x[0]); });
  int64_t count = getCount(op->getResult(0));
  Choices choices =
      choose(b, scores, corners, count, count, [&](Expr score, Expr overlap) {
        if (isSoft) {
          Expr decay = (sigma.like(-0.5) / sigma * overlap * overlap)
                           .apply<math::ExpOp>();
          score = admit((score * decay).where(sigma > 0, score));
        }
        return score.where(overlap < overlapLimit, kOut);
      });

  Type indexType = getElementTypeOrSelf(op->getResult(0));
  SmallVector<Value> results = {choices.map(b, count, [&](Exprs at) {
    return b.extract(choices.boxes, at).to(indexType);
  })};
  if (isSoft)
    results.push_back(choices.map(
        b, count, [&](Exprs at) { return b.extract(choices.scores, at); }));
  results.push_back(
      choices.count(b, getElementTypeOrSelf(op->getResults().back())));
  return results;
}

/// Turns offsets from each anchor's center and size into four corners.
static SmallVector<Value> decodeBoxes(TensorBuilder &b,
                                      DetectionPostProcessOp op,
                                      Value encodings, Value anchors) {
  float scales[] = {op.getYScale(), op.getXScale(), op.getHScale(),
                    op.getWScale()};
  SmallVector<Value> corners;
  for (int corner : llvm::seq(4))
    corners.push_back(b.generate(getShape(anchors)[0], [&](Exprs at) {
      auto offset = [&](int field) {
        return b.extract(encodings, {b.index(0), at[0], b.index(field)}) /
               scales[field];
      };
      int axis = corner % 2;
      Expr size = b.extract(anchors, {at[0], b.index(axis + 2)});
      Expr origin = b.extract(anchors, {at[0], b.index(axis)});
      Expr center = offset(axis) * size + origin;
      Expr half = offset(axis + 2).apply<math::ExpOp>() * 0.5 * size;
      return corner < 2 ? center - half : center + half;
    }));
  return corners;
}

static Lowered lowerDetection(DetectionPostProcessOp op,
                              DetectionPostProcessOp::Adaptor adaptor,
                              TensorBuilder &b) {
  SmallVector<Value> corners =
      decodeBoxes(b, op, adaptor.getBoxEncodings(), adaptor.getAnchors());
  Value all = adaptor.getClassScores();
  int64_t anchors = getShape(all)[1], classes = op.getNumClasses();
  int64_t background = getShape(all)[2] - classes,
          count = op.getMaxDetections();
  auto readScore = [&](Expr anchor, Expr kind) {
    return b.extract(all, {b.index(0), anchor, kind + background});
  };
  auto admit = [&](Expr score) {
    return score.where(score >= op.getNmsScoreThreshold(), kOut);
  };

  // Either each class is suppressed alone, or each anchor counts as its best.
  bool isRegular = op.getUseRegularNms();
  Value scores;
  if (isRegular) {
    scores = b.generate({classes, anchors}, [&](Exprs at) {
      return admit(readScore(at[1], at[0]));
    });
  } else {
    TensorBuilder::Access each{all,
                               {b.loop(0), b.loop(1), b.loop(2) + background}};
    scores = b.map(b.contract({1, anchors}, classes, each, Reduction::Max,
                              [](Exprs x) { return x[0]; }),
                   [&](Exprs x) { return admit(x[0]); });
  }
  Choices choices = choose(
      b, scores, corners, count, isRegular ? op.getDetectionsPerClass() : count,
      [&](Expr score, Expr overlap) {
        return score.like(kOut).where(overlap > op.getNmsIouThreshold(), score);
      });

  Value chosenScores = b.reshape(choices.scores, {count, 1});
  Value chosenClasses = b.reshape(choices.classes, {count, 1});
  int64_t slots = op.getMaxClassesPerDetection();
  int64_t ranks = isRegular ? 1 : std::min(slots, classes);
  if (!isRegular)
    std::tie(chosenScores, chosenClasses) = takeGreatest(
        b,
        b.generate({count, classes},
                   [&](Exprs at) {
                     return readScore(b.extract(choices.boxes, at[0]), at[1]);
                   }),
        ranks);

  // Every detection has a slot for each class, but the regular mode packs them.
  auto layOut = [&](int64_t fields, TensorBuilder::Body body) {
    Shape spare(3, 0);
    spare[!isRegular] = isRegular ? count * (slots - 1) : slots - ranks;
    return b.pad(choices.map(b, {count, ranks, fields}, body), {0, 0, 0}, spare,
                 0);
  };
  Value allCorners = b.concat(corners, 0);
  return SmallVector<Value>{
      layOut(4,
             [&](Exprs at) {
               return b.extract(allCorners,
                                at[2] * anchors +
                                    b.extract(choices.boxes, at[0]).toIndex());
             }),
      layOut(1,
             [&](Exprs at) {
               return b.extract(chosenClasses, at.drop_back()).toFloat();
             }),
      layOut(1,
             [&](Exprs at) { return b.extract(chosenScores, at.drop_back()); }),
      choices.count(b, b.getF32Type())};
}

void qopt::addSelectionLowerings(Lowerings &lowerings) {
  lowerings.addFor<ArgMaxOp, ArgMinOp>(lowerArg);
  lowerings.add(lowerTopK);
  lowerings.addFor<NonMaxSuppressionV4Op, NonMaxSuppressionV5Op>(
      lowerSuppression);
  lowerings.add(lowerDetection);
}
