//===- ImportSequences.cpp - Splits, and sequences of static length -------===//

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

Tensors onnx::split(Tensor x, int64_t axis, ArrayRef<Dim> sizes) {
  Tensors parts;
  Dim begin = 0, extent = x.dim(axis);
  for (Dim size : sizes) {
    x.getBuilder().require(!size.isKnown() || size.get() >= 0,
                           "has a part of negative size");
    Dim end = begin + size;
    parts.push_back(x.slice(axis, std::exchange(begin, end), end));
  }
  x.getBuilder().require(!begin.isKnown() || !extent.isKnown() ||
                             begin.is(extent.get()),
                         "has parts that do not add up to the whole");
  return parts;
}

static Dims getSizes(Tensor list) {
  return getConstant(list) ? Dims(ArrayRef(list.toInts())) : list.toDims();
}

/// Returns `count` sizes, of which the last is what the others leave.
static Dims divide(Dim extent, Dim size, int64_t count) {
  Dims sizes(count - 1, size);
  sizes.push_back(extent - size * (count - 1));
  return sizes;
}

static Tensors importSplit(Node &n) {
  int64_t axis = n.getInt("axis", 0), count = n.getNumOutputs();
  n.b.require(n.getInt("num_outputs", count) == count && count > 0,
              "has another number of outputs than it declares");
  Dims sizes = n.find(1) ? getSizes(n[1]) : Dims(ArrayRef(n.getInts("split")));
  if (Dim extent = n[0].dim(axis); sizes.empty() && count > 0)
    sizes = divide(extent, divideCeil(extent, count), count);
  return split(n[0], axis, sizes);
}

static Tensors define(Node &n, Tensors sequence) {
  n.setSequence(std::move(sequence));
  return {};
}

static Tensors importSplitToSequence(Node &n) {
  Tensor x = n[0], sizes = n.find(1);
  int64_t axis = n.getInt("axis", 0);
  bool keepsAxis = n.getInt("keepdims", 1) || sizes;
  if (sizes && sizes.rank() > 0)
    return define(n, split(x, axis, getSizes(sizes)));
  int64_t size = sizes ? sizes.toInt() : 1, extent = x.extent(axis);
  int64_t count = divideCeil(Dim(extent), size).get();
  if (!n.b.require(size > 0, "needs a positive size") || !n.b.charge(count))
    return {};
  Tensors parts = split(x, axis, divide(extent, size, count));
  for (Tensor &part : parts)
    part = keepsAxis ? part : part.squeeze(axis);
  return define(n, parts);
}

/// Reads a position in a sequence of `size`, which may be at most `last`.
static int64_t getPosition(Tensor position, int64_t size, int64_t last) {
  int64_t index = normalizeAxis(position.toInt(), size);
  return position.getBuilder().require(index >= 0 && index <= last,
                                       "has a position outside its sequence")
             ? index
             : 0;
}

static Tensor importSequenceAt(Node &n) {
  Tensors all = n.getSequence(0);
  int64_t index = getPosition(n[1], all.size(), all.size() - 1);
  return n.b.hasFailed() ? n[1] : all[index];
}

static Tensors importSequenceInsert(Node &n) {
  Tensors all = n.getSequence(0);
  int64_t size = all.size();
  all.insert(all.begin() + (n.find(2) ? getPosition(n[2], size, size) : size),
             n[1]);
  return define(n, all);
}

static Tensor importConcatFromSequence(Node &n) {
  Tensors parts = n.getSequence(0);
  int64_t axis = n.getInt("axis");
  if (n.getInt("new_axis", 0))
    for (Tensor &part : parts)
      part = part.unsqueeze(axis);
  return parts.empty() ? n.b.fail("needs a sequence that is not empty")
                       : concatenate(parts, axis);
}

static constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence", importConcatFromSequence},
    {"SequenceAt", importSequenceAt},
    {"SequenceConstruct", [](Node &n) { return define(n, n.getInputs()); }},
    {"SequenceEmpty",
     [](Node &n) {
       n.ignore("dtype");
       return define(n, {});
     }},
    {"SequenceInsert", importSequenceInsert},
    {"SequenceLength",
     [](Node &n) {
       return n.b.scalar(n.getSequence(0).size(), n.b.getI64Type());
     }},
    {"Split", importSplit},
    {"SplitToSequence", importSplitToSequence},
};

ArrayRef<Operator> onnx::getSequenceOperators() { return kSequenceOperators; }
