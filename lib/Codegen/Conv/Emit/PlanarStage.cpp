//===- PlanarStage.cpp - Convolutions with pixels in lanes ----------------===//
//
// A vector is a strip of adjacent pixels of one plane, and a weight is a
// scalar. Each record lists its taps as an offset and weights, in an order
// chosen so that a group of them fits a 16-bit sum, which is then widened once.
// Taps without a weight are not listed.
//
//===----------------------------------------------------------------------===//

#include "Emit/ConvStage.h"
#include "Emit/TapPacking.h"
#include "Emit/Unfolder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Threading.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
class PlanarStage : public ConvStage {
public:
  using ConvStage::ConvStage;

  void prepare(int64_t mostRows) override;
  void schedule(Span rows, std::vector<Call> &calls) override;

private:
  class StripEmitter;

  int64_t chooseBandRows(int64_t mostRows) const;
  std::vector<Tile> pairChannels() const;
  TapList pack(const Tile &tile, int64_t groupSize) const;
  void packAll(ArrayRef<Tile> tiles);
  int64_t getTapOffset(const Tap &tap) const;
  void writeTaps(const Tile &tile, ByteWriter &writer) const;

  /// Returns the widths and the numbers of the strips that cover `pixels`.
  SmallVector<std::pair<int64_t, int64_t>> cutIntoStrips(int64_t pixels) const;
  void scheduleBand(Span rows, std::vector<Call> &calls);
  func::FuncOp emitDense(TileClass &tiles, int64_t width);
  func::FuncOp emitDepthwise(TileClass &tiles, const Window &band);

  const TapList &getTaps(const Tile &tile) const {
    return taps[tile.channels.front()];
  }
  /// A short list is emitted without a loop.
  bool isUnrolled(const TapList &list) const {
    return list.getTapCount() <= 12;
  }
  int64_t getRowBytes() const {
    return llvm::alignTo(offsetBytes + chains * weightBytes, offsetBytes);
  }

  const int64_t chains = plan.getVectors();
  /// The vectors that one tap loads.
  const int64_t sources = layer.isDepthwise() ? chains : 1;
  /// Only 16-bit lanes can be operands.
  const int64_t weightBytes = target.core.hasLaneOperands ? 2 : 1;
  int64_t bandRows = 0;
  std::optional<Unfolder> unfolder;
  /// An offset is stored in `offsetBytes` bytes, divided by `offsetUnit`.
  int64_t offsetBytes = 2, offsetUnit = 1;
  /// The taps of each tile, under its first channel.
  std::vector<TapList> taps;
  std::map<Key, func::FuncOp> paddingKernels, unfoldKernels;
  /// The band whose padding the scratch memory holds.
  std::optional<Window> paddedBand;
};

/// Emits one strip of one tile.
class PlanarStage::StripEmitter : public LaneSource {
public:
  StripEmitter(const PlanarStage &stage, Frame &frame, int64_t width)
      : stage(stage), frame(frame), b(frame.b), width(width),
        taps(stage.getTaps(frame.tiles.front())) {}

  void emit(Value source, Value output, Value residual);

  Value loadPerChannel(int64_t slot, Type type, PerChannel value) override {
    // A start that stayed the same would be spread outside the loop, and
    // spilled.
    bool isStart = slot == static_cast<int64_t>(Slot::Start);
    return frame.load({slot, chain}, type, isStart ? Frame::Load::Fresh : when,
                      [=, chain = chain](const Tile &tile, int64_t) {
                        return value(tile, chain);
                      });
  }
  Value loadPerTile(const Key &key, Type type, PerTile value) override {
    return frame.load(key, type, when,
                      [=](const Tile &tile, int64_t) { return value(tile); });
  }
  Value loadResidual() override {
    return b.load(VectorType::get(width, b.getI8Type()),
                  frame.seek(residual, Slot::ResidualOffset, stage.residual,
                             chain, when));
  }

private:
  Value loadOffset(int64_t row);
  void setAddresses(Value offset);
  Value loadCodes(int64_t index);
  Value loadWeight(int64_t row, int64_t index);

  /// These return the offset of the tap after the next.
  Value emitScalarTap(int64_t row, MutableArrayRef<Value> partials);
  Value emitLaneTap(int64_t row, MutableArrayRef<Value> partials);
  void emitGroup(int64_t size);

  /// The parts of the loop's state. The codes and the weights are those of the
  /// next tap, and the addresses those of the one after it.
  Value &getTable() { return state[0]; }
  Value &getSums(int64_t index) { return state[1 + index]; }
  Value &getWeight(int64_t index) { return getSums(stage.chains + index); }
  Value &getCodes(int64_t index) { return getWeight(weightLoads + index); }
  Value &getAddress(int64_t index) { return getCodes(stage.sources + index); }

  const PlanarStage &stage;
  Frame &frame;
  KernelBuilder &b;
  const int64_t width;
  const TapList &taps;
  /// The loads that fetch the weights of one tap.
  const int64_t weightLoads = stage.weightBytes == 2 ? 1 : stage.chains;
  SmallVector<Value> planes;
  Value residual;
  SmallVector<Value> state;
  /// The channel whose epilogue is being emitted.
  int64_t chain = 0;
  /// Scalar registers are plenty, but vector registers are not.
  const Frame::Load when = stage.target.core.hasScalarOperands
                               ? Frame::Load::Hoisted
                               : Frame::Load::Cached;
};
} // namespace

/// Rows are read ahead, so each list ends in this many empty ones.
static constexpr int64_t kLookahead = 2;

SmallVector<std::pair<int64_t, int64_t>>
PlanarStage::cutIntoStrips(int64_t pixels) const {
  int64_t tail = std::clamp<int64_t>(llvm::PowerOf2Ceil(pixels % lanes),
                                     target.core.byteLanes / 4, lanes);
  tail = std::min(std::max<int64_t>(tail, 8), lanes);
  if (pixels % lanes == 0 || tail == lanes)
    return {{lanes, llvm::divideCeil(pixels, lanes)}};
  if (pixels < lanes)
    return {{tail, 1}};
  return {{lanes, pixels / lanes}, {tail, 1}};
}

/// Takes the band that wastes the fewest lanes while its unfolded copy stays
/// within a first-level cache.
int64_t PlanarStage::chooseBandRows(int64_t mostRows) const {
  constexpr int64_t kScratchBudget = 24 << 10;
  int64_t width = layer.columns.output;
  auto getCost = [&](int64_t rows) {
    int64_t cost = rows ? lanes / 8 : 0;
    for (auto [strip, count] : cutIntoStrips(rows * width))
      cost += count * std::max(strip, lanes * 7 / 8);
    return cost;
  };
  int64_t channels = layer.isDepthwise() ? chains : layer.inputs;
  int64_t best = 1, leastCost = INT64_MAX;
  for (int64_t rows = 1; rows <= mostRows; ++rows) {
    if ((rows - 1) * width >= 2 * lanes &&
        Unfolder(layer, target, channels, rows).getBytes() > kScratchBudget)
      break;
    int64_t cost = mostRows / rows * getCost(rows) + getCost(mostRows % rows);
    if (cost <= leastCost)
      std::tie(best, leastCost) = std::pair(rows, cost);
  }
  // A small plane has no room for a strip that starts inside it.
  return layer.rows.output * width <= target.core.byteLanes ? mostRows : best;
}

/// Puts channels of like weight together, since the heavier sets the groups.
std::vector<Tile> PlanarStage::pairChannels() const {
  SmallVector<std::pair<int64_t, int64_t>> order;
  for (int64_t channel = 0; channel < layer.outputs; ++channel)
    order.emplace_back(-layer.getMagnitude(channel), channel);
  llvm::sort(order);
  std::vector<Tile> tiles(llvm::divideCeil(layer.outputs, chains));
  for (int64_t index = 0; index < std::ssize(tiles) * chains; ++index)
    tiles[index / chains].channels.push_back(
        order[std::min(index, layer.outputs - 1)].second);
  return tiles;
}

TapList PlanarStage::pack(const Tile &tile, int64_t groupSize) const {
  std::vector<Tap> listed = listTaps(layer, tile.channels);
  // Sparse windows would each be unrolled differently, for little gain.
  if (layer.isDepthwise() && std::ssize(listed) < layer.getTapCount())
    listed.resize(layer.getTapCount());
  TapList list = packTaps(listed, groupSize);
  list.rows.resize(list.rows.size() + kLookahead);
  return list;
}

/// Each group size is a copy of the kernel, so a layer gets only the few that
/// save the most.
void PlanarStage::packAll(ArrayRef<Tile> tiles) {
  constexpr std::array<int64_t, 11> kSizes = {2, 3, 4,  5,  6, 7,
                                              8, 9, 10, 12, 16};
  using Costs = std::array<int64_t, kSizes.size()>;
  MLIRContext *context = loc.getContext();
  std::vector<Costs> costs(tiles.size());
  parallelFor(context, 0, tiles.size(), [&](size_t index) {
    const Tile &tile = tiles[index];
    bool isShort = layer.getTapCount() <= 32 || layer.isDepthwise();
    int64_t count = isShort ? 0 : listTaps(layer, tile.channels).size();
    int64_t magnitude = layer.getMagnitude(tile.channels.front());
    for (auto [cost, size] : llvm::zip_equal(costs[index], kSizes)) {
      TapList list =
          isShort ? pack(tile, size) : estimateGroups(count, magnitude, size);
      // Widening costs as much as two and a half taps, and the epilogue as
      // sixteen.
      cost = 2 * list.getTapCount() + 5 * list.getGroupCount() + 32;
    }
  });

  SmallVector<size_t> chosen;
  auto getBest = [&](const Costs &tile) {
    return *llvm::min_element(
        chosen, [&](size_t lhs, size_t rhs) { return tile[lhs] < tile[rhs]; });
  };
  for (int64_t total = INT64_MAX; chosen.size() < 3;) {
    Costs totals = {};
    for (const Costs &tile : costs)
      for (auto [sum, cost] : llvm::zip_equal(totals, tile))
        sum += chosen.empty() ? cost : std::min(cost, tile[getBest(tile)]);
    int64_t *least = llvm::min_element(totals);
    if (*least > total - total / 100)
      break;
    total = *least;
    chosen.push_back(least - totals.begin());
  }

  taps.resize(layer.outputs);
  parallelFor(context, 0, tiles.size(), [&](size_t index) {
    taps[tiles[index].channels.front()] =
        pack(tiles[index], kSizes[getBest(costs[index])]);
  });
}

int64_t PlanarStage::getTapOffset(const Tap &tap) const {
  if (!unfolder)
    return input.getChannelOffset(tap.index);
  int64_t position = tap.index / layer.depth;
  return unfolder->getTapOffset(position / layer.columns.taps,
                                position % layer.columns.taps) +
         tap.index % layer.depth * unfolder->getChannelStride();
}

void PlanarStage::writeTaps(const Tile &tile, ByteWriter &writer) const {
  for (const Tap &tap : getTaps(tile).rows) {
    writer.put(getTapOffset(tap) / offsetUnit, offsetBytes);
    for (int64_t index = 0; index < (getRowBytes() - offsetBytes) / weightBytes;
         ++index)
      writer.put(tap.weights[index], weightBytes);
  }
}

void PlanarStage::prepare(int64_t mostRows) {
  bandRows = mostRows;
  int64_t reach = input.getBytes();
  if (!layer.isPointwise() || layer.isDepthwise()) {
    bandRows = chooseBandRows(mostRows);
    unfolder.emplace(layer, target, layer.isDepthwise() ? chains : layer.inputs,
                     bandRows);
    reach = scratchBytes = unfolder->getBytes();
    tables.emplace_back(16).count = 1;
  }
  if (!llvm::isUInt<16>(reach) && !unfolder && input.getBlockStride() % 8 == 0)
    offsetUnit = 8;
  if (!llvm::isUInt<16>(reach / offsetUnit))
    std::tie(offsetBytes, offsetUnit) = std::pair(4, 1);

  std::vector<Tile> tiles = pairChannels();
  packAll(tiles);
  classify(std::move(tiles), 8, [&](const Tile &tile) -> Key {
    const TapList &list = getTaps(tile);
    if (isUnrolled(list))
      return {list.groupSize, list.counts[0], list.counts[1]};
    return {list.groupSize};
  });
  for (TileClass &tileClass : classes)
    tileClass.records.setTail(
        [&](int64_t index) {
          return std::ssize(getTaps(tileClass.tiles[index]).rows) *
                 getRowBytes();
        },
        [&](int64_t index, ByteWriter &writer) {
          writeTaps(tileClass.tiles[index], writer);
        });
}

void PlanarStage::schedule(Span rows, std::vector<Call> &calls) {
  for (int64_t first = rows.begin; first < rows.end; first += bandRows)
    scheduleBand({first, std::min(first + bandRows, rows.end)}, calls);
}

void PlanarStage::scheduleBand(Span rows, std::vector<Call> &calls) {
  Window band(layer.rows, rows);
  int64_t inputRow = layer.rows.getOrigin(rows.begin);
  if ((layer.rows.isPadded() || layer.columns.isPadded()) &&
      std::exchange(paddedBand, band) != band) {
    func::FuncOp &kernel = paddingKernels[band.getKey()];
    if (!kernel)
      kernel = library.define(loc, "pad", 1, 0,
                              [&](KernelBuilder &b, ValueRange arguments) {
                                unfolder->emitPadding(b, arguments[0], band);
                              });
    calls.push_back({kernel, {{&scratch}}, {}});
  }

  if (layer.isDepthwise()) {
    for (TileClass &tiles : classes) {
      func::FuncOp &kernel = tiles.kernels[band.getKey()];
      if (!kernel)
        kernel = emitDepthwise(tiles, band);
      SmallVector<Address> pointers = getPointers(tiles, inputRow, rows.begin);
      llvm::append_values(pointers, Address{&scratch},
                          Address{&tables.front()});
      calls.push_back({kernel, pointers, {tiles.records.count}});
    }
    return;
  }

  if (unfolder) {
    func::FuncOp &kernel = unfoldKernels[band.getKey()];
    auto emit = [&](KernelBuilder &b, ValueRange arguments) {
      b.forEachPiece(layer.inputs, 1, {arguments[0], arguments[1]},
                     {input.getBlockStride(), unfolder->getChannelStride()},
                     [&](ArrayRef<Value> at, int64_t) {
                       unfolder->emitChannel(b, at[0], at[1], band,
                                             tables.front(), arguments[2]);
                     });
    };
    if (!kernel)
      kernel = library.define(loc, "unfold", 3, 0, emit);
    calls.push_back(
        {kernel, {input.at(inputRow), {&scratch}, {&tables.front()}}, {}});
  }
  int64_t done = 0;
  for (auto [width, count] :
       cutIntoStrips(rows.size() * layer.columns.output)) {
    for (TileClass &tiles : classes) {
      func::FuncOp &kernel = tiles.kernels[{width}];
      if (!kernel)
        kernel = emitDense(tiles, width);
      SmallVector<Address> pointers = getPointers(tiles, inputRow, rows.begin);
      if (unfolder)
        pointers[Input] = {&scratch};
      for (int index : {Input, Output, Residual})
        pointers[index].offset += done;
      calls.push_back(
          {kernel,
           pointers,
           {tiles.records.count, count},
           Split{.count = 1,
                 .work = width * tiles.records.count * chains * getOutputWork(),
                 .strides = {width, width, width}}});
    }
    done += width * count;
  }
}

func::FuncOp PlanarStage::emitDense(TileClass &tiles, int64_t width) {
  // The strips are the outer loop, so that one strip's input stays in cache.
  auto emit = [&](KernelBuilder &b, ValueRange arguments) {
    SmallVector<Value> at = arguments.take_front(Records);
    b.repeat(arguments[PointerCount + 1], at, [&] {
      RecordTable::forEach(b, arguments[Records], arguments[PointerCount],
                           [&](Value record) {
                             Frame frame(b, target, tiles, record);
                             StripEmitter(*this, frame, width)
                                 .emit(at[Input], at[Output], at[Residual]);
                           });
      for (Value &pointer : at)
        pointer = b.advance(pointer, width);
    });
  };
  return library.define(loc, "planar", PointerCount, 2, emit);
}

func::FuncOp PlanarStage::emitDepthwise(TileClass &tiles, const Window &band) {
  enum { Scratch = PointerCount, Masks };
  auto emitRecord = [&](Frame &frame, ValueRange arguments) {
    KernelBuilder &b = frame.b;
    int64_t planes = tiles.records.reserve(
        {static_cast<int64_t>(Slot::InputOffset)}, 4 * chains,
        [&](int64_t index, ByteWriter &writer) {
          for (int64_t channel : tiles.tiles[index].channels)
            writer.put(input.getChannelOffset(channel /
                                              (layer.outputs / layer.groups)),
                       4);
        });
    b.forEachPiece(
        chains, 1, {b.advance(frame.record, planes), arguments[Scratch]},
        {4, unfolder->getChannelStride()}, [&](ArrayRef<Value> at, int64_t) {
          Value source =
              b.advance(arguments[Input], b.load(b.getI32Type(), at[0]));
          unfolder->emitChannel(b, source, at[1], band, tables.front(),
                                arguments[Masks]);
        });

    Value at[] = {arguments[Scratch], arguments[Output], arguments[Residual]};
    for (auto [width, count] : cutIntoStrips(band.size * layer.columns.output))
      b.repeat(count, at, [&, width = width] {
        StripEmitter(*this, frame, width)
            .emit(at[Input], at[Output], at[Residual]);
        for (Value &pointer : at)
          pointer = b.advance(pointer, width);
      });
  };
  return defineKernel("planar_depthwise", tiles, Masks + 1, 1, emitRecord);
}

Value PlanarStage::StripEmitter::loadOffset(int64_t row) {
  Value offset = b.load(b.getIntegerType(8 * stage.offsetBytes), getTable(),
                        row * stage.getRowBytes());
  return arith::IndexCastUIOp::create(b, b.getIndexType(), offset);
}

void PlanarStage::StripEmitter::setAddresses(Value offset) {
  Value scaled = b.expr(offset) * stage.offsetUnit;
  for (auto [index, plane] : llvm::enumerate(planes))
    getAddress(index) = b.advance(plane, scaled);
}

Value PlanarStage::StripEmitter::loadCodes(int64_t index) {
  return b.load(VectorType::get(width, b.getI8Type()), getAddress(index));
}

Value PlanarStage::StripEmitter::loadWeight(int64_t row, int64_t index) {
  Type type = b.getI8Type();
  if (stage.weightBytes == 2)
    type = VectorType::get(kMostChains, b.getI16Type());
  return b.load(type, getTable(),
                row * stage.getRowBytes() + stage.offsetBytes + index);
}

/// Each multiplication is followed by loads for the next tap, which an in-order
/// core issues while it runs.
Value PlanarStage::StripEmitter::emitScalarTap(
    int64_t row, MutableArrayRef<Value> partials) {
  Value codes, offset;
  for (auto [index, partial] : llvm::enumerate(partials)) {
    bool hasOwnCodes = int64_t(index) < stage.sources;
    if (hasOwnCodes)
      codes = getCodes(index);
    partial = stage.target.multiplyAdd(b, Method::Partial, partial, codes,
                                       getWeight(index));
    if (hasOwnCodes)
      getCodes(index) = loadCodes(index);
    if (index == 0)
      offset = loadOffset(row + kLookahead);
    getWeight(index) = loadWeight(row + 1, index);
  }
  return offset;
}

/// Codes that all chains share are widened once, so that a weight can be a
/// 16-bit lane.
Value PlanarStage::StripEmitter::emitLaneTap(int64_t row,
                                             MutableArrayRef<Value> partials) {
  bool sharesCodes = stage.sources == 1;
  Value weights =
      sharesCodes ? getWeight(0) : b.reinterpret(getWeight(0), b.getI8Type());
  for (auto [index, partial] : llvm::enumerate(partials))
    partial = stage.target.multiplyAdd(
        b, Method::Partial, partial, getCodes(sharesCodes ? 0 : index),
        b.shuffle(weights, SmallVector<int32_t>(
                               width, sharesCodes ? index : 2 * index)));
  for (int64_t index = 0; index < stage.sources; ++index)
    getCodes(index) = loadCodes(index);
  getWeight(0) = loadWeight(row + 1, 0);
  return loadOffset(row + kLookahead);
}

void PlanarStage::StripEmitter::emitGroup(int64_t size) {
  SmallVector<Value> partials(stage.chains);
  Value offset;
  for (int64_t row = 0; row < size; ++row) {
    if (row)
      setAddresses(offset);
    offset = stage.weightBytes == 1 ? emitScalarTap(row, partials)
                                    : emitLaneTap(row, partials);
  }
  for (auto [index, partial] : llvm::enumerate(partials)) {
    getSums(index) = frame.widen(getSums(index), partial);
    if (index == 0) {
      setAddresses(offset);
      getTable() = b.advance(getTable(), size * stage.getRowBytes());
    }
  }
}

void PlanarStage::StripEmitter::emit(Value input, Value output,
                                     Value residualStrip) {
  planes = {input};
  while (std::ssize(planes) < stage.sources)
    planes.push_back(
        b.advance(planes.back(), stage.unfolder->getChannelStride()));
  residual = residualStrip;
  frame.forget();
  state.resize(1 + stage.chains + weightLoads + 2 * stage.sources);
  getTable() = frame.record;
  Value offsets[] = {loadOffset(0), loadOffset(1)};
  for (chain = 0; chain < stage.chains; ++chain)
    getSums(chain) =
        loadPerChannel(static_cast<int64_t>(Slot::Start), b.getI32Type(),
                       [&stage = stage](const Tile &tile, int64_t position) {
                         return stage.epilogue.getStart(
                             tile, position,
                             stage.getExcess(tile.channels[position],
                                             {0, stage.layer.rows.taps},
                                             {0, stage.layer.columns.taps}));
                       });
  setAddresses(offsets[0]);

  // Filling an accumulator takes long enough to hide the other loads.
  for (chain = 0; chain < stage.chains; ++chain) {
    getSums(chain) = b.spread(getSums(chain), width);
    if (chain < weightLoads)
      getWeight(chain) = loadWeight(0, chain);
    if (chain < stage.sources)
      getCodes(chain) = loadCodes(chain);
    if (chain == 0 && !stage.layer.isDepthwise())
      frame.hoistHere();
  }
  setAddresses(offsets[1]);

  for (int64_t isShort : {0, 1}) {
    auto emitOne = [&] { emitGroup(taps.groupSize - isShort); };
    if (stage.isUnrolled(taps)) {
      for (int64_t group = 0; group < taps.counts[isShort]; ++group)
        emitOne();
      continue;
    }
    auto getCount = [&stage = stage, isShort](const Tile &tile, int64_t) {
      return stage.getTaps(tile).counts[isShort];
    };
    if (llvm::none_of(frame.tiles.tiles,
                      [&](const Tile &tile) { return getCount(tile, 0); }))
      continue;
    Value groups = frame.load({static_cast<int64_t>(Slot::GroupCount), isShort},
                              b.getI32Type(), Frame::Load::Hoisted, getCount);
    b.repeat(Value(b.expr(groups).toIndex()), state, emitOne);
  }

  // The steps of one rescale wait for each other, so the chains take turns.
  SmallVector<Value> codes, destinations;
  for (chain = 0; chain < stage.chains; ++chain)
    destinations.push_back(
        frame.seek(output, Slot::OutputOffset, stage.output, chain, when));
  b.interleave([&] {
    for (chain = 0; chain < stage.chains; ++chain)
      codes.push_back(stage.epilogue.rescale(b, frame.tiles.front().rescale,
                                             getSums(chain), *this));
  });
  for (chain = 0; chain < stage.chains; ++chain) {
    Value result = stage.epilogue.applyFusedOps(b, codes[chain], *this);
    b.store(result, destinations[chain]);
  }
}

std::unique_ptr<Stage> conv::createPlanarStage(KernelLibrary &library,
                                               const Layer &layer,
                                               kernel::ScheduleAttr schedule,
                                               ArrayRef<Buffer *> inputs,
                                               Buffer &output) {
  return std::make_unique<PlanarStage>(library, layer, schedule, inputs,
                                       output);
}
