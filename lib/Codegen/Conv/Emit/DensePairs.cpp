//===- DensePairs.cpp - A dense layer whose products come in pairs --------===//

#include "Emit/DenseStage.h"

#include "Emit/Pairs.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

static constexpr int64_t kWordBytes = sizeof(int32_t);

/// Returns whether each two steps read adjacent bytes.
bool DenseStage::canShuffle() const {
  return layer.depth % (2 * depth) == 0 && !hasNibbles &&
         input.layout.block % (2 * depth) == 0;
}

/// Shuffles what `listWeights` gave, and returns the order of each step and
/// tap.
std::vector<int32_t>
DenseStage::shuffle(const TileClass &tiles,
                    MutableArrayRef<int32_t> weights) const {
  int64_t taps = layer.columns.taps;
  int64_t size = getVectorCount(tiles) * lanes * depth;
  std::vector<int32_t> orders(steps * taps);
  for (int64_t step = 0; step < steps; step += 2)
    for (int64_t first : llvm::seq(step * taps, (step + 1) * taps)) {
      int64_t second = first + taps;
      std::tie(orders[first], orders[second]) =
          shuffleSteps(weights.slice(first * size, size),
                       weights.slice(second * size, size), lanes);
    }
  return orders;
}

/// Returns the share of the vectors of weights that have any excess.
double DenseStage::getExcessShare(bool shuffles) const {
  int64_t size = lanes * depth;
  double excess = 0, all = 0;
  for (const TileClass &tiles : classes)
    for (const ChannelTile &tile : tiles.tiles)
      for (int64_t row : llvm::seq(layer.rows.taps))
        for (int64_t block : llvm::seq(layer.getBlockCount())) {
          SmallVector<int32_t, 0> weights =
              listWeights(tiles, tile, row, block);
          if (shuffles)
            shuffle(tiles, weights);
          for (size_t first = 0; first < weights.size(); first += size, ++all)
            excess += hasExcess(ArrayRef(weights).slice(first, size));
        }
  return excess / all;
}

DenseStage::Pairing DenseStage::choosePairing() const {
  // The share of the time that pairs save, and that shuffling takes if only one
  // vector uses its result. The weights grow by about the shares that they
  // cost, which is limited in a large layer.
  constexpr double kSaving = 0.45, kShuffling = 0.1, kMostGrowth = 0.25;
  // Lists are not worth their bytes to a few pixels.
  constexpr int64_t kFewestPixels = 4;
  if (method != Method::Dot || !target.core.emulatesDot ||
      !layer.hasConstantWeights() || !layer.weightType.isInteger(8))
    return Pairing::None;
  double plain = getExcessShare(/*shuffles=*/false);
  if (plain == 0)
    return Pairing::All;
  if (layer.hasBlocks() || library.saveMemory ||
      layer.rows.output * layer.columns.output < kFewestPixels)
    return Pairing::None;
  double shuffled = kShuffling / static_cast<double>(plan.getVectors());
  shuffled += canShuffle() && plain > shuffled
                  ? getExcessShare(/*shuffles=*/true)
                  : INFINITY;
  // Each list costs about a step more than its own.
  bool isLarge = layer.outputs * layer.getTapCount() > target.core.l1Bytes;
  if (std::min(plain, shuffled) + 1.0 / steps >=
      (isLarge ? kMostGrowth : kSaving))
    return Pairing::None;
  return shuffled < plain ? Pairing::Shuffled : Pairing::WithExcess;
}

/// Returns words: where the part of each row starts, and then those parts. Each
/// has any orders that `shuffle` gave, and a list for each tap and vector. That
/// is its length and, for each step with an excess, the offset of its input,
/// any order, and a vector.
std::vector<int32_t> DenseStage::listExcess(const TileClass &tiles,
                                            const ChannelTile &tile) const {
  if (!hasLists())
    return {};
  int64_t taps = layer.columns.taps, vectors = getVectorCount(tiles);
  int64_t lists = taps * vectors, size = lanes * depth;
  bool shuffles = pairing == Pairing::Shuffled;
  std::vector<int32_t> words(layer.rows.taps), orders;
  for (int64_t row : llvm::seq(layer.rows.taps)) {
    words[row] = kWordBytes * words.size();
    SmallVector<int32_t, 0> weights = listWeights(tiles, tile, row, 0);
    if (shuffles)
      llvm::append_range(words, orders = shuffle(tiles, weights));
    for (int64_t list : llvm::seq(lists)) {
      size_t length = words.size();
      words.push_back(0);
      for (int64_t step : llvm::seq(steps)) {
        auto vector =
            MutableArrayRef(weights).slice((step * lists + list) * size, size);
        if (!hasExcess(vector))
          continue;
        ++words[length];
        words.push_back(input.getChannelOffset(
            getFirstChannel(shuffles ? step - step % 2 : step)));
        if (shuffles)
          words.push_back(orders[step * taps + list / vectors]);
        for (auto [index, weight] : llvm::enumerate(splitExcess(vector)))
          (index % 4 ? words.back() : words.emplace_back()) |=
              uint32_t(weight & 0xff) << index % 4 * 8;
      }
    }
  }
  return words;
}

/// Returns in each lane the four codes at `offset`, or those of the eight there
/// that `order` picks.
Value DenseStage::TileEmitter::loadShuffled(Value pointer, int64_t offset,
                                            Value order) {
  auto spread = [&](Value bytes) {
    int64_t count = stage.lanes * kWordBytes / getElementBytes(bytes.getType());
    return b.reinterpret(b.spread(bytes, count), stage.input.element);
  };
  if (!order)
    return stage.toStored(
        b, spread(b.load(b.getI32Type(), pointer, offset, /*alignment=*/1)));
  // There are no registers to keep these in for the next step.
  Value codes =
      b.loadVolatile(b.getI64Type(), pointer, offset, /*alignment=*/1);
  return stage.toStored(
      b, stage.target.pickBytes(b, spread(codes), spread(order)));
}

void DenseStage::TileEmitter::emitShuffled(ArrayRef<Term> terms) {
  Value order, codes;
  int64_t current = -1;
  for (const Term &term : terms) {
    int64_t index = term.step * columns.taps + term.tap;
    if (std::exchange(current, index) != index)
      order = b.load(b.getI32Type(), getLists(), index * kWordBytes);
    int64_t channel = (firstStep + term.step - term.step % 2) * stage.depth;
    if (term.vector == 0)
      codes = loadShuffled(getInput(),
                           *getOffset(term.pixel, term.tap, channel), order);
    Value &sums = state[term.pixel * vectors + term.vector];
    sums = multiplyAdd(sums, codes, loadWeights(term));
  }
  getLists() = b.advance(getLists(), stepCount * columns.taps * kWordBytes);
}

/// Runs the lists of `listExcess` for one row of the window, and moves past
/// them.
void DenseStage::TileEmitter::emitExcess() {
  Type word = b.getI32Type();
  auto type = VectorType::get(stage.lanes * stage.depth, stage.packedType);
  bool shuffles = stage.pairing == Pairing::Shuffled;
  int64_t headBytes = (1 + shuffles) * kWordBytes;
  for (int64_t list : llvm::seq(columns.taps * vectors)) {
    Value length = b.load(word, getLists()).toIndex();
    SmallVector<Value> own;
    for (int64_t pixel : llvm::seq(pixels))
      own.push_back(state[pixel * vectors + list % vectors]);
    own.push_back(b.advance(getLists(), kWordBytes));
    b.repeat(length, own, [&] {
      Value step = b.advance(getRow(), b.load(word, own.back()));
      Value order = shuffles ? b.load(word, own.back(), kWordBytes) : Value();
      Value vector = b.load(type, own.back(), headBytes);
      for (int64_t pixel : llvm::seq(pixels))
        if (std::optional<int64_t> offset =
                getOffset(pixel, list / vectors, firstStep * stage.depth))
          own[pixel] = multiplyAdd(own[pixel],
                                   loadShuffled(step, *offset, order), vector);
      own.back() = b.advance(own.back(), headBytes + type.getNumElements());
    });
    getLists() = own.pop_back_val();
    for (auto [pixel, sums] : llvm::enumerate(own))
      state[pixel * vectors + list % vectors] = sums;
  }
}
