//===- DenseStage.h - Contractions with channels in lanes -------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_EMIT_DENSESTAGE_H
#define QOPT_LIB_CODEGEN_CONV_EMIT_DENSESTAGE_H

// A register tile is some adjacent pixels of one row by some vectors of output
// channels. Each step multiplies a vector of weights with a few input channels
// of a pixel, which all lanes share. Taps in the padding are left out.

#include "Emit/ChannelStage.h"
#include "Emit/SmallWeights.h"

namespace mlir::qopt::conv {

class DenseStage : public ChannelStage {
public:
  using ChannelStage::ChannelStage;

  void prepare(int64_t mostRows) override;
  void schedule(Span rows, std::vector<Call> &calls) override;
  std::optional<PackedWeights> locateWeights() const override;

private:
  class TileEmitter;
  enum Count { Rows = PointerCount + 1, RowTaps, FirstRowTap, StartSkip };
  enum FlatCount { WholeTiles = Rows, PartialTiles };
  /// Whether a dot product that is emulated adds pairs in 16 bits; see
  /// `Pairs.h`.
  enum class Pairing { None, All, WithExcess, Shuffled };

  int64_t chooseUnroll() const;
  int64_t getFirstChannel(int64_t step) const;
  int64_t getWeightOffset(const ChannelTile &tile) const;
  int64_t findPartialSteps(const ChannelTile &tile) const;
  Pairing choosePairing() const;
  bool canShuffle() const;
  bool hasLists() const { return pairing >= Pairing::WithExcess; }
  std::vector<int32_t> shuffle(const TileClass &tiles,
                               MutableArrayRef<int32_t> weights) const;
  double getExcessShare(bool shuffles) const;
  SmallVector<int32_t, 0> listWeights(const TileClass &tiles,
                                      const ChannelTile &tile, int64_t row,
                                      int64_t block) const;
  std::vector<int32_t> listExcess(const TileClass &tiles,
                                  const ChannelTile &tile) const;
  float getBlockStart(int64_t channel) const;
  void packWeights(const TileClass &tiles, const ChannelTile &tile,
                   ByteWriter &writer) const;
  Value packAtRunTime() const;
  SmallVector<Value> sumCompensation(RecordScope &scope, Value weights) const;
  SmallVector<int64_t> getPixelStrides() const;
  void scheduleFlat(Span rows, std::vector<Call> &calls);
  void schedulePixels(int64_t row, Span pixels, std::vector<Call> &calls);
  func::FuncOp emitKernel(TileClass &tiles, const Axis &columns);

  /// Weights that exceed 8 bits are stored less an offset, and one more vector
  /// sums the activations times that offset.
  bool hasOffsetVector(const TileClass &tiles) const {
    return depth >= 4 && tiles.variant;
  }
  int64_t getWeightVectors(const TileClass &tiles) const {
    return getVectorCount(tiles) + hasOffsetVector(tiles);
  }
  /// Weights that are packed at run time fill even the last tile.
  int64_t getPackedVectors(const TileClass &tiles) const {
    return layer.hasConstantWeights() ? getWeightVectors(tiles)
                                      : plan.getVectors();
  }
  int64_t getWeightBytes() const {
    return cellChannels * depth * getElementBytes(packedType);
  }
  /// Returns the bytes of `count` steps of a tile.
  int64_t getStepBytes(const TileClass &tiles, int64_t count) const {
    return llvm::divideCeil(count * layer.columns.taps *
                                getPackedVectors(tiles),
                            hasNibbles ? 2 : 1) *
           getWeightBytes();
  }
  /// The scales of a block follow its weights.
  int64_t getScaleBytes(const TileClass &tiles) const {
    return layer.hasBlocks()
               ? getVectorCount(tiles) * cellChannels * scaleFormat.getBytes()
               : 0;
  }
  int64_t getRowWeightBytes(const TileClass &tiles) const {
    return getStepBytes(tiles, steps) +
           layer.getBlockCount() * getScaleBytes(tiles);
  }
  /// Returns which partial sum the `index`th tap of an iteration joins.
  std::pair<int64_t, int64_t> getPartial(int64_t index, int64_t length) const {
    return {index / (length * chains), index % chains};
  }

  const int64_t depth = getStepDepth(method, target.core);
  const int64_t steps = llvm::divideCeil(layer.depth, depth);
  const int64_t blockSteps = steps / layer.getBlockCount();
  const ScaleFormat scaleFormat{layer.blockScales};
  /// Whether a vector of bytes holds two adjacent vectors of weights.
  const bool hasNibbles = packedType.isInteger(8) &&
                          !target.takesWholeTiles(method) && fitsNibbles(layer);
  Pairing pairing = Pairing::None;
  /// Without a window, all rows are one long row.
  const bool isFlat =
      layer.isPointwise() &&
      input.getRowStride() == layer.columns.input * input.getPixelStride() &&
      !output.layout.isPadded();
  /// The steps of one iteration of the inner loop, and its iterations.
  int64_t unroll = 0, iterations = 0;
  /// A lone accumulator has two partial sums, so that neither waits.
  const int64_t chains = plan.getVectors() * plan.getColumns() == 1 ? 2 : 1;
  /// The sets of kernel rows that need accumulators to start differently.
  SmallVector<Span> rowTaps;
};

/// Emits one register tile.
class DenseStage::TileEmitter {
public:
  TileEmitter(const DenseStage &stage, RecordScope &scope, ValueRange arguments,
              const Axis &columns, const Window &window)
      : stage(stage), scope(scope), b(scope.b), arguments(arguments),
        columns(columns), window(window),
        vectors(stage.getWeightVectors(scope.tiles)),
        packedVectors(stage.getPackedVectors(scope.tiles)),
        pixels(llvm::divideCeil(window.size, stage.cellColumns)) {}

  /// `compensation` is what `sumCompensation` gives.
  void emit(Value input, Value weights, ArrayRef<Value> compensation,
            Destination to);

private:
  /// One multiplication of an iteration.
  struct Term {
    int64_t step, tap, pixel, vector;
  };

  Value getStart(int64_t pixel, int64_t vector, RecordScope::Load when);
  SmallVector<Term> listTerms(int64_t count) const;
  std::optional<int64_t> getOffset(int64_t column, int64_t tap,
                                   int64_t channel) const;
  Value loadLane(Type type, int64_t offset, int64_t readable);
  LaneOffsets getPixels(const Term &term, int64_t first, int64_t count) const;
  Value loadActivations(const Term &term);
  Value loadWeights(const Term &term);
  void emitInTurns(ArrayRef<Term> terms);
  void emitWholeTiles(ArrayRef<Term> terms);
  Value multiplyAdd(Value sums, Value inputs, Value vector);
  Value loadShuffled(Value pointer, int64_t offset, Value order);
  void emitShuffled(ArrayRef<Term> terms);
  void emitExcess();
  void emitSteps(int64_t first, int64_t count);
  void emitIterations(int64_t count);
  void emitWindow();
  void emitBlocks();

  Value &getInput() { return state[pixels * vectors]; }
  Value &getWeights() { return state[pixels * vectors + 1]; }
  Value &getRow() { return state[pixels * vectors + 2]; }
  Value &getLists() { return state[pixels * vectors + 3]; }

  const DenseStage &stage;
  RecordScope &scope;
  KernelBuilder &b;
  ValueRange arguments;
  const Axis &columns;
  const Window &window;
  const int64_t vectors, packedVectors, pixels;
  /// The accumulators, then the input, the weights, the input's row and any
  /// lists of excess.
  SmallVector<Value> state;
  /// The step at which the input and the weights point, and the steps from
  /// there.
  int64_t firstStep = 0, stepCount = 0;
  std::map<LaneOffsets, Value> activations;
  DenseMap<int64_t, Value> weights;
  SmallVector<std::pair<int64_t, Value>> chunks;
};

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_EMIT_DENSESTAGE_H
