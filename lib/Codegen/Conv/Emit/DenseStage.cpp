//===- DenseStage.cpp - Packing and calls of a dense layer ----------------===//

#include "Emit/DenseStage.h"

#include "Emit/Pairs.h"

#include "qopt/Conversion/Utils/TensorBuilder.h"
#include "qopt/Support/Remarks.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

int64_t DenseStage::chooseUnroll() const {
  int64_t count = std::max<int64_t>(input.layout.block / depth, 1);
  if (int64_t bytes = depth * getElementBytes(input.element);
      target.core.hasLaneOperands && !input.layout.block &&
      (bytes >= 4 || plan.getColumns() == 1))
    count = 16 / bytes;
  int64_t cells = plan.getVectors() * plan.getColumns() / cellColumns;
  auto isShort = [&] {
    int64_t taps = count * layer.columns.taps;
    return method == Method::Partial ? taps * cells < 32 && taps < 16 * chains
                                     : taps * cells * cellRegisters < 48;
  };
  while (count < steps && isShort())
    count *= 2;
  if (hasNibbles)
    count = std::max<int64_t>(count, 2);
  return layer.hasBlocks() ? std::gcd(count, blockSteps) : count;
}

int64_t DenseStage::getFirstChannel(int64_t step) const {
  // The last step backs up rather than read what does not belong to the input.
  if (input.hasSlack() && !input.layout.block)
    return step * depth;
  int64_t readable =
      input.layout.block ? input.getStoredChannels() : layer.depth;
  return std::min(step * depth, readable - depth);
}

int64_t DenseStage::getWeightOffset(const ChannelTile &tile) const {
  int64_t offset = 0;
  if (depth >= 4 && !layer.weightType.isInteger(8))
    for (int64_t channel : tile.channels) {
      auto [least, greatest] = layer.getWeightRange(channel);
      offset = std::clamp<int64_t>(offset, greatest - 127, least + 128);
    }
  return offset;
}

/// Returns how many products each 16-bit sum of `tile` can take.
int64_t DenseStage::findPartialSteps(const ChannelTile &tile) const {
  auto fits = [&](int64_t channel, int64_t length) {
    for (int64_t row = 0; row < layer.rows.taps; ++row)
      for (int64_t first = 0; first < steps; first += unroll) {
        int64_t index = 0, sums[2] = {}, current = 0;
        for (int64_t step = first; step < std::min(first + unroll, steps);
             ++step)
          for (int64_t tap = 0; tap < layer.columns.taps; ++tap) {
            auto [group, chain] = getPartial(index++, length);
            if (std::exchange(current, group) != group)
              sums[0] = sums[1] = 0;
            sums[chain] += std::abs(layer.getWeight(channel, row, tap, step));
            if (sums[chain] > kPartialSumBudget)
              return false;
          }
      }
    return true;
  };
  for (int64_t length : {16, 8, 4, 2})
    if (llvm::all_of(tile.channels,
                     [&](int64_t channel) { return fits(channel, length); }))
      return length;
  return 1;
}

/// Returns the bias less what the stored zero point adds to all blocks.
float DenseStage::getBlockStart(int64_t channel) const {
  int64_t count = layer.getBlockCount(), size = layer.depth / count;
  double start = llvm::bit_cast<float>(int32_t(layer.getBias(channel)));
  for (int64_t block = 0; storedZero && block < count; ++block) {
    int64_t sum = 0;
    for (int64_t tap : llvm::seq(block * size, (block + 1) * size))
      sum += layer.getWeight(channel, tap);
    start -=
        double(sum * storedZero) * layer.blockScales[channel * count + block];
  }
  return start;
}

/// Returns the vectors of one block of one row of the window, by step and tap.
SmallVector<int32_t, 0> DenseStage::listWeights(const TileClass &tiles,
                                                const ChannelTile &tile,
                                                int64_t row,
                                                int64_t block) const {
  int64_t offset = getWeightOffset(tile), channels = tile.channels.size();
  int64_t real = getVectorCount(tiles) * cellChannels;
  int64_t positions = getWeightVectors(tiles) * cellChannels;
  SmallVector<int32_t, 0> weights;
  for (int64_t step : llvm::seq(block * blockSteps, (block + 1) * blockSteps)) {
    Span fresh = {step * depth, layer.depth};
    int64_t first = getFirstChannel(step);
    for (int64_t tap = 0; tap < layer.columns.taps; ++tap)
      for (int64_t position = 0; position < positions; ++position)
        for (int64_t channel = first; channel < first + depth; ++channel) {
          int32_t &weight = weights.emplace_back(0);
          if (fresh.contains(channel) && position >= real)
            weight = offset;
          else if (fresh.contains(channel) && position < channels)
            weight =
                layer.getWeight(tile.channels[position], row, tap, channel) -
                offset;
        }
  }
  return weights;
}

void DenseStage::packWeights(const TileClass &tiles, const ChannelTile &tile,
                             ByteWriter &writer) const {
  int64_t real = getVectorCount(tiles) * cellChannels;
  for (int64_t row = 0; row < layer.rows.taps; ++row)
    for (int64_t block = 0; block < layer.getBlockCount(); ++block) {
      SmallVector<int32_t, 0> weights = listWeights(tiles, tile, row, block);
      if (pairing == Pairing::Shuffled)
        shuffle(tiles, weights);
      if (hasLists())
        splitExcess(weights);
      if (hasNibbles)
        packNibbles(weights, cellChannels * depth);
      for (int32_t weight : weights)
        writer.put(weight, getElementBytes(packedType));
      for (int64_t position = 0; layer.hasBlocks() && position < real;
           ++position) {
        int64_t channel =
            tile.channels[std::min(position, std::ssize(tile.channels) - 1)];
        writer.put(
            scaleFormat.encode(
                layer.blockScales[channel * layer.getBlockCount() + block]),
            scaleFormat.getBytes());
      }
    }
  for (int32_t word : listExcess(tiles, tile))
    writer.put(word, sizeof(word));
}

std::optional<PackedWeights> DenseStage::locateWeights() const {
  if (hasLists())
    return {};
  int64_t bytes = getElementBytes(packedType);
  auto getOffsets = [&](const TileClass &tiles) {
    int64_t vectors = getWeightVectors(tiles);
    int64_t blockBytes = getStepBytes(tiles, blockSteps) + getScaleBytes(tiles);
    SmallVector<int32_t> offsets;
    for (int64_t vector : llvm::seq(vectors))
      for (int64_t channel : llvm::seq(layer.depth)) {
        int64_t step = channel / depth;
        int64_t index = step % blockSteps * vectors + vector;
        int64_t byte = step / blockSteps * blockBytes +
                       (index >> hasNibbles) * getWeightBytes() +
                       (channel - getFirstChannel(step)) * bytes;
        offsets.push_back(2 * byte + (hasNibbles ? index % 2 : 0));
      }
    return offsets;
  };
  return locateMatrix(cellChannels, depth * bytes, hasNibbles, getOffsets);
}

/// Builds the ops that give weights the order of `packWeights`, outside of any
/// loop in which they do not change.
Value DenseStage::packAtRunTime() const {
  Value weights = kernel::ConvOp(layer.op).getWeights();
  TensorBuilder b(loc,
                  weights.getParentBlock()->findAncestorOpInBlock(*layer.op));
  Shape shape = {layer.outputs, layer.rows.taps, layer.columns.taps,
                 layer.depth};
  weights = b.reshape(weights, shape);
  if (int64_t whole = (steps - 1) * depth;
      (shape[3] = whole - getFirstChannel(steps - 1)))
    weights = b.concat({b.sliceAxis(weights, 3, 0, whole),
                        b.zeros(shape, layer.weightType),
                        b.sliceAxis(weights, 3, whole, layer.depth - whole)},
                       3);
  int64_t width = plan.getVectors() * cellChannels;
  auto pack = [&](Value channels) {
    int64_t count = getShape(channels)[0],
            tiles = llvm::divideCeil(count, width);
    channels = b.pad(
        channels, {0, 0, 0, 0},
        {tiles * width - count, 0, 0, steps * depth - getShape(channels)[3]},
        0);
    auto d = b.loops(6);
    return b.generic(
        {tiles, layer.rows.taps, steps, layer.columns.taps, width, depth},
        {{channels, {d[0] * width + d[4], d[1], d[3], d[2] * depth + d[5]}}},
        [&](TensorBuilder::Exprs x) { return x[0].to(packedType); });
  };
  // Only a last, short tile takes the detour of padding.
  int64_t whole = llvm::alignDown(layer.outputs, width);
  if (whole == 0 || whole == layer.outputs)
    return pack(weights);
  Value first = pack(b.sliceAxis(weights, 0, 0, whole));
  return b.concat(
      {first, pack(b.sliceAxis(weights, 0, whole, layer.outputs - whole))}, 0);
}

/// Returns what the stored zero point adds to each vector of a tile whose
/// weights are known only at run time.
SmallVector<Value> DenseStage::sumCompensation(RecordScope &scope,
                                               Value weights) const {
  if (layer.hasConstantWeights() || !storedZero)
    return {};
  KernelBuilder &b = scope.b;
  Value zeros = b.constant(
      input.element,
      llvm::SignExtend64(storedZero, 8 * getElementBytes(input.element)));
  if (depth > 1)
    zeros = b.spread(zeros,
                     (method == Method::Matrix ? cellColumns : lanes) * depth);
  auto type = VectorType::get(cellChannels * depth, packedType);
  SmallVector<Value> state(getVectorCount(scope.tiles), b.constant(sumType, 0));
  state.push_back(weights);
  b.repeat(layer.rows.taps * steps * layer.columns.taps, state, [&] {
    for (auto [vector, sums] : llvm::enumerate(llvm::drop_end(state)))
      sums = target.multiplyAdd(
          b, method, sums, zeros,
          b.load(type, state.back(), vector * getWeightBytes()));
    state.back() =
        b.advance(state.back(), plan.getVectors() * getWeightBytes());
  });
  state.pop_back();
  return state;
}

void DenseStage::prepare(int64_t mostRows) {
  unroll = chooseUnroll();
  for (int64_t row = 0; row < layer.rows.output; ++row)
    if (Span taps = layer.rows.getTaps(row);
        rowTaps.empty() || (storedZero && !llvm::is_contained(rowTaps, taps)))
      rowTaps.push_back(taps);

  cutIntoTiles(layer.outputs / layer.groups, [&](const ChannelTile &tile) {
    return method == Method::Partial ? findPartialSteps(tile)
                                     : getWeightOffset(tile) != 0;
  });
  pairing = choosePairing();
  if (pairing != Pairing::None)
    remarkChoice(loc, "products")
        << (pairing == Pairing::All          ? "in pairs"
            : pairing == Pairing::WithExcess ? "in pairs, with an excess"
                                             : "in shuffled pairs");
  if (pairing == Pairing::Shuffled)
    unroll = llvm::alignTo(unroll, 2);
  bool backsUp = getFirstChannel(steps - 1) != (steps - 1) * depth;
  iterations = (steps - backsUp) / unroll;

  if (!layer.hasConstantWeights()) {
    extras.push_back({{packAtRunTime()}, 0});
    return;
  }
  for (TileClass &tiles : classes) {
    // Threads find their records by one stride.
    size_t words = 0;
    for (const ChannelTile &tile : tiles.tiles)
      words = std::max(words, listExcess(tiles, tile).size());
    int64_t bytes =
        layer.rows.taps * getRowWeightBytes(tiles) + words * sizeof(int32_t);
    tiles.records.setTail([=](int64_t) { return bytes; },
                          [&](int64_t index, ByteWriter &writer) {
                            packWeights(tiles, tiles.tiles[index], writer);
                          });
  }
}

void DenseStage::schedule(Span rows, std::vector<Call> &calls) {
  if (isFlat)
    return scheduleFlat(rows, calls);
  for (int64_t first = rows.begin, end; first < rows.end; first = end) {
    Span taps = layer.rows.getTaps(first);
    for (end = first; end < rows.end && layer.rows.getTaps(end) == taps;)
      ++end;
    int64_t inputRow =
        layer.rows.getOrigin(first) + taps.begin * layer.rows.dilation;
    int64_t variant =
        storedZero ? llvm::find(rowTaps, taps) - rowTaps.begin() : 0;
    for (TileClass &tiles : classes) {
      func::FuncOp &kernel = tiles.kernels[{}];
      if (!kernel)
        kernel = emitKernel(tiles, layer.columns);
      Call &call = calls.emplace_back(
          Call{kernel,
               getPointers(tiles, inputRow, first),
               {tiles.records.count, end - first, taps.size(), taps.begin,
                variant * 4 * lanes}});
      split(call, tiles, (end - first) * layer.columns.output,
            Split{.count = 1,
                  .work = layer.columns.output * getOutputWork(),
                  .strides = {layer.rows.stride * input.getRowStride(),
                              output.getRowStride(), residual.getRowStride()}},
            layer.columns.output);
    }
  }
}

/// Returns how far the extras, the input, the output and the residual move from
/// one output pixel to the next.
SmallVector<int64_t> DenseStage::getPixelStrides() const {
  SmallVector<int64_t> strides;
  for (const Extra &extra : extras)
    strides.push_back(extra.pixelStride);
  strides.append({layer.columns.stride * input.getPixelStride(),
                  output.getPixelStride(), residual.getPixelStride()});
  return strides;
}

/// Each tile reads all pixels, so they come in blocks that stay in the cache.
void DenseStage::scheduleFlat(Span rows, std::vector<Call> &calls) {
  int64_t pixels = rows.size() * layer.columns.output, size = plan.getColumns();
  // An in-order core would wait for each line that is not in the first level.
  const Core &core = target.core;
  int64_t cache =
      core.isInOrder && !core.isMicrocontroller ? core.l1Bytes : core.l2Bytes;
  int64_t blocks = 1;
  if (layer.outputs > plan.getVectors() * cellChannels)
    blocks = llvm::divideCeil(
        pixels * layer.inputs * getElementBytes(input.element), cache / 2);
  // A short block would fetch the weights more often than it saves the input.
  int64_t length =
      llvm::alignTo(std::max<int64_t>(llvm::divideCeil(pixels, blocks),
                                      2 * plan.getVectors() * cellChannels),
                    size);
  for (int64_t first = 0; first < pixels; first += length)
    schedulePixels(rows.begin, {first, std::min(first + length, pixels)},
                   calls);
}

/// `span` counts from the start of `row`.
void DenseStage::schedulePixels(int64_t row, Span span,
                                std::vector<Call> &calls) {
  int64_t pixels = span.size(), size = plan.getColumns();
  // One kernel serves every count of whole tiles that leaves the same rest.
  Axis columns = layer.columns;
  columns.input = columns.output =
      std::min(pixels / size, int64_t{2}) * size + pixels % size;
  for (TileClass &tiles : classes) {
    func::FuncOp &kernel = tiles.kernels[{columns.output}];
    if (!kernel)
      kernel = emitKernel(tiles, columns);
    Call &call = calls.emplace_back(
        Call{kernel,
             getPointers(tiles, row, row),
             {tiles.records.count, pixels / size, pixels % size != 0}});
    for (auto [address, stride] : llvm::zip(call.pointers, getPixelStrides()))
      address.offset += span.begin * stride;
    if (pixels <= size)
      split(call, tiles, pixels);
    else
      split(call, tiles, pixels,
            Split{.count = 1,
                  .work = size * getOutputWork(),
                  .strides = {size * input.getPixelStride(),
                              size * output.getPixelStride(),
                              size * residual.getPixelStride()},
                  .hasTail = true},
            size);
  }
}

func::FuncOp DenseStage::emitKernel(TileClass &tiles, const Axis &columns) {
  SmallVector<WindowRun> runs =
      cutIntoWindows(columns, {0, columns.output}, plan.getColumns());
  int64_t vectors = getVectorCount(tiles);
  int64_t busy =
      (plan.getColumns() / cellColumns + 4) * vectors * cellRegisters;
  RecordScope::Load constants =
      columns.output > plan.getColumns() && busy + 6 <= target.core.registers
          ? RecordScope::Load::Hoisted
          : RecordScope::Load::Cached;

  // A row is the extras and then the arguments that move.
  size_t first = extras.size();
  auto emitRow = [&](RecordScope &scope, ValueRange arguments,
                     ArrayRef<Value> row, Value weights,
                     ArrayRef<Value> compensation) {
    KernelBuilder &b = scope.b;
    SmallVector<Value> state(row);
    MutableArrayRef<Value> at = MutableArrayRef(state).drop_front(first);
    at[Input] = b.advance(at[Input], -columns.offset * input.getPixelStride());
    auto getCount = [&](const WindowRun &run) -> OpFoldResult {
      if (!isFlat || columns.output <= plan.getColumns())
        return b.getIndexAttr(run.count);
      return arguments[run.window.size == plan.getColumns() ? WholeTiles
                                                            : PartialTiles];
    };
    for (const WindowRun &run : runs)
      b.repeat(getCount(run), state, [&] {
        TileEmitter(*this, scope, arguments, columns, run.window)
            .emit(at[Input], weights, compensation,
                  {at[Output], at[Residual], run.window.size, constants,
                   ArrayRef(state).take_front(first)});
        for (auto [pointer, stride] : llvm::zip_equal(state, getPixelStrides()))
          pointer = b.advance(pointer, run.window.size * stride);
      });
  };
  auto emitRecord = [&](RecordScope &scope, ValueRange arguments) {
    KernelBuilder &b = scope.b;
    SmallVector<Value> state = scope.extras;
    state.append(
        {arguments[Input],
         scope.seek(arguments[Output], RecordSlot::OutputOffset, output),
         arguments[Residual]});
    MutableArrayRef<Value> row = MutableArrayRef(state).drop_front(first);
    if (layer.residual)
      row[Residual] =
          scope.seek(row[Residual], RecordSlot::ResidualOffset, residual);
    if (layer.groups > 1)
      row[Input] = b.advance(
          row[Input],
          scope.load({static_cast<int64_t>(RecordSlot::InputOffset)},
                     b.getI32Type(), RecordScope::Load::Fresh,
                     [this](const ChannelTile &tile, int64_t) {
                       int64_t group =
                           tile.channels[0] / (layer.outputs / layer.groups);
                       return input.getChannelOffset(group * layer.depth);
                     }));
    Value weights = scope.record;
    if (!layer.hasConstantWeights())
      weights =
          b.advance(scope.extras.back(),
                    scope.load({static_cast<int64_t>(RecordSlot::Weights)},
                               b.getI32Type(), RecordScope::Load::Fresh,
                               [this](const ChannelTile &tile, int64_t) {
                                 return tile.channels[0] / cellChannels *
                                        layer.rows.taps * steps *
                                        layer.columns.taps * getWeightBytes();
                               }));
    SmallVector<Value> compensation = sumCompensation(scope, weights);
    if (isFlat)
      return emitRow(scope, arguments, state, weights, compensation);

    weights = b.advance(weights, b.expr(arguments[FirstRowTap]) *
                                     getRowWeightBytes(tiles));
    b.repeat(arguments[Rows], state, [&] {
      emitRow(scope, arguments, state, weights, compensation);
      for (auto [pointer, extra] : llvm::zip(state, extras))
        pointer = b.advance(pointer, layer.columns.output * extra.pixelStride);
      row[Input] =
          b.advance(row[Input], layer.rows.stride * input.getRowStride());
      row[Output] = b.advance(row[Output], output.getRowStride());
      row[Residual] = b.advance(row[Residual], residual.getRowStride());
    });
  };
  return defineKernel("dense", tiles, PointerCount, isFlat ? 3 : 5, emitRecord);
}

std::unique_ptr<Stage> conv::createDenseStage(KernelLibrary &library,
                                              const Layer &layer,
                                              kernel::ScheduleAttr schedule,
                                              ArrayRef<Buffer *> inputs,
                                              Buffer &output) {
  return std::make_unique<DenseStage>(library, layer, schedule, inputs, output);
}
