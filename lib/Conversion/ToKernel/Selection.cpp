//===- Selection.cpp - Arg-max and top-k ----------------------------------===//
//
// Each choice is a maximum and then the first position that holds it: two
// reductions that vectorize, and that settle ties as a stable sort does. Only
// a large share of a list is worth sorting.
//
//===----------------------------------------------------------------------===//

#include "Selection.h"
#include "Families.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

/// A shorter row is searched whole for each of its greatest values.
static constexpr int64_t kLeastTournament = 512;
/// A list is sorted for this many values, if they are a large share of it: at
/// least one in so many for each byte of a value.
static constexpr int64_t kLeastSorted = 32, kSortedShare = 32;
/// Up to this length for each byte of a value, comparing all pairs in vectors
/// beats a radix sort.
static constexpr int64_t kPairsPerByte = 48;

static int64_t getBytes(Value tensor) {
  return getElementTypeOrSelf(tensor).getIntOrFloatBitWidth() / 8;
}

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
  if (getShape(input)[axis->front()] == 1)
    return b.fill(getShape(op->getResult(0)),
                  b.scalar(getElementTypeOrSelf(op->getResult(0)), 0));
  if (getElementTypeOrSelf(input).isInteger(1))
    input = b.map(input, [](Exprs x) { return x[0].toInt(8); });
  Value best = b.reduce(input, *axis,
                        isa<ArgMaxOp>(op) ? Reduction::Max : Reduction::Min);
  return convert(b, findFirst(b, input, best, axis->front()), op->getResult(0));
}

Value Tournament::cutIntoBlocks(TensorBuilder &b, Value list) {
  int64_t length = getCount(list);
  int64_t size =
      std::max<int64_t>(llvm::bit_floor<uint64_t>(std::sqrt(length)), 64);
  size = std::min(size, length);
  Value least = b.identity(Reduction::Max, getElementTypeOrSelf(list));
  return b.reshape(b.pad(b.reshape(list, -1), 0,
                         llvm::alignTo(length, size) - length, least),
                   {-1, size});
}

/// Decides each of `blocks`, whose first value is at `offset` in the list.
static Tournament decide(TensorBuilder &b, Value blocks, Expr offset,
                         function_ref<Expr(Expr, Expr)> isIn) {
  auto getPosition = [&] {
    return (b.position(0) * getShape(blocks)[1] + b.position(2)).toInt(32) +
           offset;
  };
  Value least = b.identity(Reduction::Max, getElementTypeOrSelf(blocks));
  Value maxima = b.reduce(blocks, 1, Reduction::Max, [&](Exprs x) {
    return isIn ? x[0].where(isIn(x[0], getPosition()), least) : x[0];
  });
  Value positions = b.reduce({blocks, maxima}, 1, Reduction::Min, [&](Exprs x) {
    Expr position = getPosition(), wins = x[0].eq(x[1]);
    return position.where(isIn ? wins & isIn(x[0], position) : wins, INT32_MAX);
  });
  return {b.reshape(maxima, -1), b.reshape(positions, -1)};
}

Tournament Tournament::start(TensorBuilder &b, Value blocks) {
  return decide(b, blocks, b.int32(0), nullptr);
}

std::pair<Expr, Expr> Tournament::getWinner(TensorBuilder &b) const {
  Expr best = b.extractOnly(b.reduce(maxima, 0, Reduction::Max));
  Value first = b.reduce({maxima, positions}, 0, Reduction::Min, [&](Exprs x) {
    return x[1].where(x[0].eq(best), INT32_MAX);
  });
  return {best, b.extractOnly(first)};
}

void Tournament::replay(TensorBuilder &b, Value blocks, Expr position,
                        function_ref<Expr(Expr, Expr)> isIn) {
  int64_t size = getShape(blocks)[1];
  Expr block = position / size;
  Value row = b.reshape(b.extractRow(blocks, block.toIndex()), {1, size});
  Tournament round = decide(b, row, block * size, isIn);
  maxima = b.replace(b.extractOnly(round.maxima), maxima, block);
  positions = b.replace(b.extractOnly(round.positions), positions, block);
}

/// Returns whether a value comes after the last choice, in the order of the
/// result.
static Expr comesAfter(Expr value, Expr position, Expr last,
                       Expr lastPosition) {
  return (value < last) | (value.eq(last) & (position > lastPosition));
}

/// Does for one long list what `takeGreatest` does.
static SmallVector<Value> rankList(TensorBuilder &b, Value list, int64_t k) {
  Value blocks = Tournament::cutIntoBlocks(b, list);
  Tournament first = Tournament::start(b, blocks);
  return b.iterate(k,
                   {b.empty(k, getElementTypeOrSelf(list)),
                    b.empty(k, b.getI32Type()), first.maxima, first.positions},
                   [&](Expr i, ValueRange sofar) {
                     Tournament rest{sofar[2], sofar[3]};
                     auto [best, found] = rest.getWinner(b);
                     Expr at = found.min(getCount(list) - 1);
                     rest.replay(b, blocks, at, [&](Expr value, Expr position) {
                       return comesAfter(value, position, best, at);
                     });
                     return SmallVector<Value>{b.replace(best, sofar[0], i),
                                               b.replace(at, sofar[1], i),
                                               rest.maxima, rest.positions};
                   });
}

/// Returns the positions of `keys` from the greatest down. A key's place is the
/// number of those that come before it.
static Value sortByPairs(TensorBuilder &b, Value keys) {
  int64_t count = getCount(keys);
  Value counts = b.reduce({keys, b.reshape(keys, {count, 1})}, 0,
                          Reduction::Add, [&](Exprs x) {
                            return comesAfter(x[0], b.position(1).toInt(32),
                                              x[1], b.position(2).toInt(32))
                                .toInt(32);
                          });
  Value places = b.reshape(counts, count);
  return b.iterate(count, b.empty(count, b.getI32Type()),
                   [&](Expr i, ValueRange sofar) {
                     return SmallVector<Value>{b.replace(i.toInt(32), sofar[0],
                                                         b.extract(places, i))};
                   })[0];
}

/// Returns bits that, read without a sign, rise as `key` falls.
static Expr toRank(Expr key) {
  unsigned width = key.getWidth();
  int64_t greatest = llvm::maxIntN(width);
  if (!key.isFloat())
    return key ^ greatest;
  // Both zeros are equal.
  Expr bits = key.where(key.ne(0.0), 0.0)
                  .bitcast(key.getBuilder().getIntegerType(width));
  return bits.where(bits < 0, bits ^ greatest);
}

/// Reorders `positions` by one byte of their `ranks`, and keeps the order of
/// equal ones.
static Value sortByByte(TensorBuilder &b, Value ranks, Value positions,
                        Expr byte) {
  constexpr int64_t kDigits = 256;
  int64_t count = getCount(ranks);
  Expr shift = (byte * 8).to(getElementTypeOrSelf(ranks));
  auto getDigit = [&](Expr position) {
    return (b.extract(ranks, position) >> shift).toInt(32) & (kDigits - 1);
  };
  Value sizes = b.iterate(
      count, b.fill(kDigits, b.int32(0)), [&](Expr i, ValueRange sofar) {
        Expr digit = getDigit(i);
        return SmallVector<Value>{
            b.replace(b.extract(sofar[0], digit) + 1, sofar[0], digit)};
      })[0];
  Value starts = b.iterate(
      kDigits, {sizes, b.int32(0)}, [&](Expr digit, ValueRange sofar) {
        Expr end = b.extract(sofar[0], digit) + sofar[1];
        return SmallVector<Value>{b.replace(sofar[1], sofar[0], digit), end};
      })[0];
  return b.iterate(count, {b.empty(count, b.getI32Type()), starts},
                   [&](Expr i, ValueRange sofar) {
                     Expr position = b.extract(positions, i);
                     Expr digit = getDigit(position);
                     Expr place = b.extract(sofar[1], digit);
                     return SmallVector<Value>{
                         b.replace(position, sofar[0], place),
                         b.replace(place + 1, sofar[1], digit)};
                   })[0];
}

/// As `sortByPairs`, by a radix sort. No branch depends on the data.
static Value sortByBytes(TensorBuilder &b, Value keys) {
  Value ranks = b.map(keys, [](Exprs x) { return toRank(x[0]); });
  Value unsorted =
      b.generate(getCount(keys), [](Exprs at) { return at[0].toInt(32); });
  return b.iterate(getBytes(keys), unsorted, [&](Expr byte, ValueRange sofar) {
    return SmallVector<Value>{sortByByte(b, ranks, sofar[0], byte)};
  })[0];
}

/// As `rankList`, by sorting.
static SmallVector<Value> sortList(TensorBuilder &b, Value list, int64_t k) {
  Value least = b.identity(Reduction::Max, getElementTypeOrSelf(list));
  // NaN comes last.
  Value keys = b.map(b.reshape(list, -1),
                     [&](Exprs x) { return x[0].where(x[0].eq(x[0]), least); });
  bool isShort = getCount(keys) <= kPairsPerByte * getBytes(keys);
  Value positions =
      b.sliceAxis((isShort ? sortByPairs : sortByBytes)(b, keys), 0, 0, k);
  return {b.map(positions, [&](Exprs x) { return b.extract(keys, x[0]); }),
          positions};
}

std::pair<Value, Value> qopt::takeGreatest(TensorBuilder &b, Value rows,
                                           int64_t k) {
  int64_t count = getShape(rows)[0];
  Type type = getElementTypeOrSelf(rows);
  bool sorts = k >= kLeastSorted &&
               k * kSortedShare >= getShape(rows)[1] * getBytes(rows);
  if (sorts || (k > 2 && getShape(rows)[1] >= kLeastTournament)) {
    SmallVector<Value> ranked = b.iterate(
        count, {b.empty({count, k}, type), b.empty({count, k}, b.getI32Type())},
        [&](Expr row, ValueRange sofar) {
          SmallVector<Value> one =
              (sorts ? sortList : rankList)(b, b.extractRow(rows, row), k);
          return SmallVector<Value>{b.insertRow(one[0], sofar[0], row),
                                    b.insertRow(one[1], sofar[1], row)};
        });
    return {ranked[0], ranked[1]};
  }

  Value least = b.identity(Reduction::Max, type);
  auto isLeft = [](Exprs x, Expr position) {
    return comesAfter(x[0], position, x[1], x[2]);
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

void qopt::addSelectionLowerings(Lowerings &lowerings) {
  lowerings.addFor<ArgMaxOp, ArgMinOp>(lowerArg);
  lowerings.add(lowerTopK);
}
