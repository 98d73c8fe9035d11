//===- DenseTile.cpp - The instructions of one dense register tile --------===//

#include "Emit/DenseStage.h"

#include "qopt/Support/Sort.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

Value DenseStage::TileEmitter::getStart(int64_t pixel, int64_t vector,
                                        RecordScope::Load when) {
  if (vector == stage.getVectorCount(scope.tiles))
    return b.constant(stage.sumType, 0);
  Key key = {static_cast<int64_t>(RecordSlot::Start), vector};
  SmallVector<Span, 2> columnTaps;
  for (int64_t index = 0; index < stage.cellColumns; ++index) {
    int64_t column =
        std::min(pixel * stage.cellColumns + index, window.size - 1);
    columnTaps.push_back(stage.storedZero ? window.getTaps(columns, column)
                                          : Span());
    llvm::append_values(key, columnTaps.back().begin, columnTaps.back().end);
  }
  int64_t copies = stage.rowTaps.size();
  bool variesByRow = copies > 1;
  if (variesByRow || columns.isPadded())
    when = RecordScope::Load::Cached;
  return scope.load(
      key, stage.sumType, when,
      [=, &stage = stage](const ChannelTile &tile, int64_t index) {
        int64_t lane = index % stage.lanes;
        int64_t position = std::min(stage.getPosition(vector, lane),
                                    std::ssize(tile.channels) - 1);
        if (stage.layer.hasBlocks())
          return int64_t(llvm::bit_cast<int32_t>(
              stage.getBlockStart(tile.channels[position])));
        return stage.epilogue.getStart(
            tile, position,
            stage.getCompensation(tile.channels[position],
                                  stage.rowTaps[index / stage.lanes],
                                  columnTaps[lane / stage.cellChannels]));
      },
      copies, variesByRow ? arguments[StartSkip] : Value());
}

std::optional<int64_t>
DenseStage::TileEmitter::getOffset(int64_t column, int64_t tap,
                                   int64_t channel) const {
  int64_t position = column * columns.stride + tap * columns.dilation;
  if (column >= window.size || !window.inside.contains(position))
    return std::nullopt;
  const Buffer &input = stage.input;
  return position * input.getPixelStride() + input.getChannelOffset(channel) -
         input.getChannelOffset(firstStep * stage.depth);
}

SmallVector<DenseStage::TileEmitter::Term>
DenseStage::TileEmitter::listTerms(int64_t count) const {
  SmallVector<Term> terms;
  for (int64_t step = 0; step < count; ++step)
    for (int64_t tap = 0; tap < columns.taps; ++tap)
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        if (llvm::any_of(llvm::seq(stage.cellColumns), [&](int64_t index) {
              return getOffset(pixel * stage.cellColumns + index, tap, 0);
            }))
          for (int64_t vector = 0; vector < vectors; ++vector)
            terms.push_back({step, tap, pixel, vector});

  // A broadcast takes a whole register, so all of its uses come together.
  const Core &core = stage.target.core;
  if (!core.hasLaneOperands && !core.hasScalarOperands &&
      stage.pairing != Pairing::Shuffled)
    sortByKey(terms, [&](const Term &term) {
      return std::pair(term.step, term.pixel * columns.stride +
                                      term.tap * columns.dilation);
    });
  return terms;
}

/// Spreads the `type` at `offset` from a register that other pixels or steps
/// share. `readable` bytes from there belong to the input.
Value DenseStage::TileEmitter::loadLane(Type type, int64_t offset,
                                        int64_t readable) {
  constexpr int64_t kChunkBytes = 16;
  int64_t bytes = getElementBytes(type);
  auto *chunk = llvm::find_if(chunks, [&](std::pair<int64_t, Value> entry) {
    int64_t distance = offset - entry.first;
    return distance >= 0 && distance < kChunkBytes && distance % bytes == 0;
  });
  if (chunk == chunks.end()) {
    if (readable < kChunkBytes)
      return b.spread(b.load(type, getInput(), offset, /*alignment=*/1),
                      stage.lanes);
    chunk = &chunks.emplace_back(
        offset, b.load(VectorType::get(kChunkBytes / bytes, type), getInput(),
                       offset, /*alignment=*/1));
  }
  return b.shuffle(
      chunk->second,
      SmallVector<int32_t>(stage.lanes, (offset - chunk->first) / bytes));
}

/// Returns where `count` output columns from `first` on find a term's input.
LaneOffsets DenseStage::TileEmitter::getPixels(const Term &term, int64_t first,
                                               int64_t count) const {
  int64_t channel = stage.getFirstChannel(firstStep + term.step);
  bool areAdjacent =
      stage.input.layout.block == stage.depth && columns.stride == 1;
  LaneOffsets offsets;
  for (int64_t column = first; column < first + count; ++column)
    // Nothing is stored of a pixel past the tile, so any bytes will do.
    offsets.push_back(column >= window.size && areAdjacent && offsets.back()
                          ? *offsets.back() + stage.depth
                          : getOffset(column, term.tap, channel));
  return offsets;
}

Value DenseStage::TileEmitter::loadActivations(const Term &term) {
  const Buffer &input = stage.input;
  int64_t channel = stage.getFirstChannel(firstStep + term.step);
  int64_t column = term.pixel * stage.cellColumns;
  LaneOffsets offsets = getPixels(term, column, stage.cellColumns);
  Value &value = activations[offsets];
  if (value)
    return value;
  if (stage.method == Method::Matrix)
    return value = stage.loadPixels(b, getInput(), offsets, 0).front();

  Type type = stage.depth > 1 ? b.getI32Type() : input.element;
  if (stage.target.core.hasLaneOperands &&
      (getElementBytes(type) == 4 || (pixels == 1 && !input.layout.block))) {
    // An iteration may be the last, so only its own channels are known to
    // exist.
    int64_t end = stage.layer.depth;
    if (firstStep < stage.iterations * stage.unroll)
      end = std::min(end, stage.unroll * stage.depth);
    value = loadLane(type, *offsets.front(),
                     input.hasSlack()
                         ? 16
                         : (end - channel) * getElementBytes(input.element));
  } else {
    value = b.load(type, getInput(), *offsets.front(),
                   getElementBytes(input.element));
  }
  if (stage.depth > 1)
    value = b.reinterpret(b.spread(value, stage.lanes), input.element);
  return value = stage.toStored(b, value);
}

Value DenseStage::TileEmitter::loadWeights(const Term &term) {
  int64_t index =
      (term.step * columns.taps + term.tap) * packedVectors + term.vector;
  if (!weights.contains(index)) {
    auto type =
        VectorType::get(stage.cellChannels * stage.depth, stage.packedType);
    if (stage.hasNibbles) {
      Value bytes =
          b.load(type, getWeights(), index / 2 * stage.getWeightBytes());
      for (bool isHigh : {false, true})
        weights[index / 2 * 2 + isHigh] = unpackNibbles(b, bytes, isHigh);
      return weights[index];
    }
    int64_t available =
        pixels == 1 && columns.taps == 1 && vectors == packedVectors
            ? stepCount * vectors - index
            : 1;
    for (auto [position, value] : llvm::enumerate(stage.target.loadStream(
             b, type, getWeights(), index * stage.getWeightBytes(), available)))
      weights[index + position] = value;
  }
  return weights[index];
}

/// The weights of a step lie together, and load faster as one group.
void DenseStage::TileEmitter::emitWholeTiles(ArrayRef<Term> terms) {
  int64_t size = stage.cellChannels * stage.depth;
  while (!terms.empty()) {
    ArrayRef<Term> tile = terms.take_while([&](const Term &term) {
      return term.step == terms[0].step && term.tap == terms[0].tap;
    });
    int64_t first = (tile[0].step * columns.taps + tile[0].tap) * packedVectors;
    SmallVector<Value> loaded;
    while (int64_t count =
               llvm::bit_floor(std::min<size_t>(vectors - loaded.size(), 4))) {
      Value group =
          b.load(VectorType::get(count * size, stage.packedType), getWeights(),
                 (first + std::ssize(loaded)) * stage.getWeightBytes());
      for (int64_t index = 0; index < count; ++index)
        loaded.push_back(b.slice(group, index * size, size));
    }
    SmallVector<Value> inputs = stage.loadPixels(
        b, getInput(), getPixels(tile[0], 0, pixels * stage.cellColumns), 0);
    stage.target.multiplyAddAll(
        b, stage.method, llvm::map_to_vector(tile, [&](const Term &term) {
          return Product{&state[term.pixel * vectors + term.vector],
                         inputs[term.pixel], loaded[term.vector]};
        }));
    terms = terms.drop_front(tile.size());
  }
}

Value DenseStage::TileEmitter::multiplyAdd(Value sums, Value inputs,
                                           Value vector) {
  const ConvTarget &target = stage.target;
  if (stage.method == Method::Float)
    vector = b.expr(vector).toFloat();
  if (stage.pairing == Pairing::None)
    return target.multiplyAdd(b, stage.method, sums, inputs, vector);
  Value pairs = target.multiplyAdd(b, Method::Partial, Value(), inputs, vector);
  return target.multiplyAdd(b, Method::Pair, sums, pairs,
                            b.constant(pairs.getType(), 1));
}

void DenseStage::TileEmitter::emitInTurns(ArrayRef<Term> terms) {
  bool isPartial = stage.method == Method::Partial;

  SmallVector<Value> partials(pixels * vectors * stage.chains);
  auto widenPartials = [&] {
    for (auto [index, partial] : llvm::enumerate(partials))
      if (Value &sums = state[index / stage.chains]; partial)
        sums = scope.widen(sums, std::exchange(partial, {}));
  };

  // An in-order core needs its operands loaded ahead.
  size_t lookahead = stage.target.core.isInOrder ? 2 : 0, loaded = 0;
  int64_t currentGroup = 0;
  for (auto [index, term] : llvm::enumerate(terms)) {
    for (; loaded < std::min(index + lookahead, terms.size()); ++loaded) {
      loadWeights(terms[loaded]);
      loadActivations(terms[loaded]);
    }
    int64_t cell = term.pixel * vectors + term.vector;
    Value *sums = &state[cell];
    if (isPartial) {
      auto [group, chain] = stage.getPartial(
          term.step * columns.taps + term.tap, scope.tiles.variant);
      if (std::exchange(currentGroup, group) != group)
        widenPartials();
      sums = &partials[cell * stage.chains + chain];
    }
    Value vector = loadWeights(term);
    *sums = multiplyAdd(*sums, loadActivations(term), vector);
  }
  widenPartials();
}

void DenseStage::TileEmitter::emitSteps(int64_t first, int64_t count) {
  firstStep = first;
  stepCount = count;
  activations.clear();
  weights.clear();
  chunks.clear();
  if (stage.target.takesWholeTiles(stage.method))
    emitWholeTiles(listTerms(count));
  else if (stage.pairing == Pairing::Shuffled)
    emitShuffled(listTerms(count));
  else
    emitInTurns(listTerms(count));
  getWeights() =
      b.advance(getWeights(), stage.getStepBytes(scope.tiles, count));
}

void DenseStage::TileEmitter::emitIterations(int64_t count) {
  b.repeat(count, state, [&] {
    emitSteps(0, stage.unroll);
    getInput() = b.advance(
        getInput(), stage.input.getChannelOffset(stage.unroll * stage.depth));
  });
}

void DenseStage::TileEmitter::emitWindow() {
  const Axis &rows = stage.layer.rows;
  OpFoldResult rowTaps = b.getIndexAttr(rows.taps);
  if (rows.isPadded())
    rowTaps = arguments[RowTaps];
  if (stage.hasLists()) {
    Value starts = b.advance(scope.record,
                             rows.taps * stage.getRowWeightBytes(scope.tiles));
    Value first = stage.isFlat
                      ? starts
                      : b.advance(starts, b.expr(arguments[FirstRowTap]) *
                                              getElementBytes(b.getI32Type()));
    state.push_back(b.advance(starts, b.load(b.getI32Type(), first)));
  }
  b.repeat(rowTaps, state, [&] {
    getInput() = getRow();
    emitIterations(stage.iterations);
    int64_t done = stage.iterations * stage.unroll;
    emitSteps(done, stage.steps - done);
    if (stage.hasLists())
      emitExcess();
    getRow() = b.advance(getRow(), rows.dilation * stage.input.getRowStride());
  });
}

/// Each block has sums of its own, which join float totals.
void DenseStage::TileEmitter::emitBlocks() {
  int64_t cells = pixels * vectors;
  SmallVector<Value> totals(state);
  for (Value &total : MutableArrayRef(totals).take_front(cells))
    total = b.reinterpret(total, b.getF32Type());
  SmallVector<int32_t> channels;
  for (int32_t lane : llvm::seq<int32_t>(stage.lanes))
    channels.push_back(lane % stage.cellChannels);

  b.repeat(stage.layer.getBlockCount(), totals, [&] {
    state = totals;
    std::fill_n(state.begin(), cells, b.constant(stage.sumType, 0));
    emitIterations(stage.blockSteps / stage.unroll);
    for (int64_t vector : llvm::seq(vectors)) {
      Value scales =
          b.shuffle(stage.scaleFormat.load(b, getWeights(),
                                           vector * stage.cellChannels *
                                               stage.scaleFormat.getBytes(),
                                           stage.cellChannels),
                    channels);
      for (int64_t cell = vector; cell < cells; cell += vectors)
        state[cell] =
            stage.target.multiplyAdd(b, Method::Float, totals[cell],
                                     b.expr(state[cell]).toFloat(), scales);
    }
    getWeights() = b.advance(getWeights(), stage.getScaleBytes(scope.tiles));
    llvm::copy(state, totals.begin());
  });
  state = totals;
}

void DenseStage::TileEmitter::emit(Value input, Value firstWeights,
                                   ArrayRef<Value> compensation,
                                   Destination to) {
  scope.forget();
  bool startsLate = stage.startsLate(scope.tiles);
  for (int64_t pixel = 0; pixel < pixels; ++pixel)
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Expr start = startsLate ? b.constant(stage.sumType, 0)
                              : b.expr(getStart(pixel, vector, to.constants));
      state.push_back(compensation.empty() ? start
                                           : start - compensation[vector]);
    }
  llvm::append_values(state, input, firstWeights, input);
  if (stage.layer.hasBlocks())
    emitBlocks();
  else
    emitWindow();

  SmallVector<Cell> cells;
  for (int64_t pixel = 0; pixel < pixels; ++pixel)
    for (int64_t vector = 0; vector < stage.getVectorCount(scope.tiles);
         ++vector) {
      Value sums = state[pixel * vectors + vector];
      if (stage.hasOffsetVector(scope.tiles))
        sums = b.expr(sums) + state[(pixel + 1) * vectors - 1];
      cells.push_back({0, pixel * stage.cellColumns, vector, sums});
    }
  stage.sortByAddress(scope.tiles, cells);
  stage.rescaleLate(scope, cells, to, [&](const Cell &cell) {
    return getStart(cell.column / stage.cellColumns, cell.vector,
                    RecordScope::Load::Cached);
  });
  stage.finish(scope, cells, to);
}
