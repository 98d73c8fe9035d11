//===- ImportQuantized.cpp - Operators on codes ---------------------------===//

// An ONNX tensor of codes is plain integers, and each operator brings its scale
// along. Every such operator becomes float ops between dequantize and quantize
// ops, which `fuseQuantizePairs` then joins.

#include "Formulas.h"

#include "qopt/Support/Limits.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

//===----------------------------------------------------------------------===//
// Between codes and reals
//===----------------------------------------------------------------------===//

static const DataType &getDataType(Tensor x) {
  const DataType *narrow = x.getBuilder().narrowTypes.lookup(x);
  return narrow ? *narrow : DataType::get(DataType::find(x.elementType()));
}

/// Quantized types are signed, as most kernels need. Returns how much less
/// their codes are than those of `type`.
static int64_t getOffset(const DataType &type) {
  return type.kind == DataType::Unsigned && type.bits >= 8
             ? 1 << (type.bits - 1)
             : 0;
}

/// Returns the codes of `quantized` as integers of `type`.
static Tensor getCodes(Tensor quantized, const DataType &type) {
  GraphBuilder &b = quantized.getBuilder();
  Tensor codes = (quantized.cast(b.getI32Type()) + getOffset(type))
                     .cast(type.getHolder(b.getContext()));
  b.quantizedSources[codes] = quantized;
  return codes;
}

namespace {
/// A scale and a zero point, which may be null, for a whole tensor, for each
/// position along `axis`, or for each `block` of those.
struct Grid {
  /// Reads the inputs `first` and `first + 1`.
  static Grid read(Node &n, int64_t first, int64_t axis = 1) {
    return {n[first], n.find(first + 1), axis};
  }

  Tensor dequantize(Tensor codes) const;
  Tensor quantize(Tensor x, const DataType *type = nullptr) const;

  /// Returns a parameter as floats that broadcast with `x`.
  Tensor spread(Tensor parameter, Tensor x) const;
  /// Returns the dialect's type for `x` on this grid, if there is one.
  Type getType(Tensor x, const DataType &codes) const;

  Tensor scale, zero;
  int64_t axis = 1, block = 0;
};
} // namespace

Tensor Grid::spread(Tensor parameter, Tensor x) const {
  GraphBuilder &b = x.getBuilder();
  parameter = parameter ? parameter.toFloat() : b.real(0);
  if (parameter.isSingle())
    return parameter.reshape({});
  if (block > 0)
    return parameter.gather(b.iota(x.dim(axis)) / block, axis);
  return parameter.rank() == 1 ? parameter.along(x.normalize(axis), x.rank())
                               : parameter;
}

Type Grid::getType(Tensor x, const DataType &codes) const {
  GraphBuilder &b = x.getBuilder();
  if (!codes.isInteger() || codes.bits > 16 || block || scale.rank() > 1 ||
      !getConstant(scale) || (zero && !getConstant(zero)) ||
      (zero && &getDataType(zero) != &codes))
    return nullptr;
  auto scales = llvm::to_vector_of<double>(scale.toReals());
  Extents zeros = zero ? zero.toInts() : Extents(1, 0);
  if (zeros.size() == 1)
    zeros.resize(scales.size(), zeros.front());
  for (int64_t &point : zeros)
    point -= getOffset(codes);
  if (scales.empty() || zeros.size() != scales.size() ||
      !llvm::all_of(scales, [](float s) { return s > 0 && std::isnormal(s); }))
    return nullptr;
  unsigned bits = std::max(codes.bits, 8u);
  if (scales.size() == 1)
    return quant::UniformQuantizedType::get(
        quant::QuantizationFlags::Signed, b.getIntegerType(bits),
        b.getF32Type(), scales[0], zeros[0], llvm::minIntN(bits),
        llvm::maxIntN(bits));
  if (!getConstant(x) || !x.dim(axis).is(scales.size()))
    return nullptr;
  return quant::UniformQuantizedPerAxisType::get(
      quant::QuantizationFlags::Signed, b.getIntegerType(bits), b.getF32Type(),
      scales, zeros, x.normalize(axis), llvm::minIntN(bits),
      llvm::maxIntN(bits));
}

Tensor Grid::dequantize(Tensor codes) const {
  GraphBuilder &b = codes.getBuilder();
  const DataType &stored = getDataType(codes);
  Type type = getType(codes, stored);
  if (!type || b.hasFailed())
    return (codes.toFloat() - spread(zero, codes)) * spread(scale, codes);

  Tensor quantized = b.quantizedSources.lookup(codes);
  if (DenseElementsAttr elements = getConstant(codes)) {
    auto storage = cast<IntegerType>(getStorageType(type));
    if (elements.getElementType() != storage)
      elements = elements.mapValues(storage, [&](const APInt &code) {
        return code.trunc(storage.getWidth()) - getOffset(stored);
      });
    quantized = b.constant(elements, type);
  } else if (!quantized || quantized.elementType() != type) {
    quantized = (codes.cast(b.getI32Type()) - getOffset(stored)).cast(type);
  }
  return b.make<DequantizeOp>(b.getF32Type(), quantized);
}

Tensor Grid::quantize(Tensor x, const DataType *type) const {
  GraphBuilder &b = x.getBuilder();
  if (zero || !type)
    type = zero ? &getDataType(zero) : &DataType::get(TensorProto::UINT8);
  if (!b.require(type->isInteger() && type->bits <= 16,
                 "cannot quantize to " + type->name))
    return x;
  Tensor quantized;
  if (Type element = getType(x, *type);
      element && type->bits >= 8 && !getConstant(x))
    quantized = b.make<QuantizeOp>(element, x);
  if (quantized && type->bits == 8)
    return getCodes(quantized, *type);

  Tensor codes =
      clamp((x / spread(scale, x)).apply<RoundOp>() + spread(zero, x),
            type->getMin(), type->getMax())
          .cast(type->getHolder(b.getContext()));
  b.quantizedSources[codes] = quantized;
  if (!type->getComputed(b.getContext()))
    b.narrowTypes[codes] = type;
  return codes;
}

Tensors onnx::importOnCodes(const Operator &row, Node &n) {
  static constexpr StringLiteral kMovers[] = {
      "Flatten", "MaxPool", "Reshape",   "Resize",
      "Slice",   "Squeeze", "Transpose", "Unsqueeze"};
  Tensor codes = llvm::is_contained(kMovers, row.name) ? n[0] : Tensor();
  Tensor source = n.b.quantizedSources.lookup(codes);
  if (!source)
    return row.import(n);
  n.replaceInput(0, n.b.make<DequantizeOp>(n.b.getF32Type(), source));
  Tensor moved = n.b.make<QuantizeOp>(source.elementType(), row.import(n)[0]);
  return {getCodes(moved, getDataType(codes))};
}

static Grid readLinearGrid(Node &n) {
  return {n[1], n.find(2), n.getInt("axis", 1), n.getInt("block_size", 0)};
}

static Tensor importQuantize(Node &n) {
  int64_t type = n.getInt("output_dtype", 0);
  return readLinearGrid(n).quantize(n[0].toFloat(),
                                    type ? &DataType::get(type) : nullptr);
}

static Tensor importDequantize(Node &n) {
  n.ignore("output_dtype");
  return readLinearGrid(n).dequantize(n[0]);
}

//===----------------------------------------------------------------------===//
// Static scales
//===----------------------------------------------------------------------===//

/// Reads codes, a scale and a zero point from the input `first` on.
static Tensor readReals(Node &n, int64_t first, int64_t axis = 1) {
  return Grid::read(n, first + 1, axis).dequantize(n[first]);
}

/// Quantizes to the grid from the input `first` on, in the type of input 0.
static Tensor writeCodes(Node &n, int64_t first, Tensor x) {
  return Grid::read(n, first).quantize(x, &getDataType(n[0]));
}

static Tensor readBias(Node &n, int64_t index) {
  return n.find(index) ? n[index].toFloat() * (n[1] * n[4]) : Tensor();
}

static Tensor importQLinearConv(Node &n) {
  return writeCodes(
      n, 6, buildConv(n, readReals(n, 0), readReals(n, 3, 0), readBias(n, 8)));
}

static Tensor importQLinearMatMul(Node &n) {
  return writeCodes(n, 6,
                    multiplyMatrices(readReals(n, 0, -2), readReals(n, 3, -1)));
}

static Tensor importQGemm(Node &n) {
  Tensor bias = readBias(n, 6);
  Tensor y = buildGemm(n, readReals(n, 0),
                       readReals(n, 3, n.getInt("transB", 0) ? 0 : 1),
                       bias ? bias * n.getFloat("alpha", 1) : bias);
  return n.find(7) ? writeCodes(n, 7, y) : y;
}

template <typename OpT>
static Tensor importQLinearBinary(Node &n) {
  return writeCodes(n, 6, readReals(n, 0).apply<OpT>(readReals(n, 3)));
}

static Tensor importQLinearPool(Node &n) {
  bool isChannelsLast = n.getInt("channels_last", 0);
  Tensor x = isChannelsLast ? readReals(n, 0).moveAxis(-1, 1) : readReals(n, 0);
  x = n.has("kernel_shape") ? buildAveragePool(n, x)
                            : x.reduce<MeanOp>(x.axesFrom(2));
  return writeCodes(n, 3, isChannelsLast ? x.moveAxis(1, -1) : x);
}

static Tensor importQLinearConcat(Node &n) {
  Tensors parts{readReals(n, 2)};
  for (int64_t first = 5; first < n.getNumInputs(); first += 3)
    parts.push_back(readReals(n, first));
  return Grid::read(n, 0).quantize(concatenate(parts, n.getInt("axis")));
}

//===----------------------------------------------------------------------===//
// Scales that are found at run time
//===----------------------------------------------------------------------===//

static Tensors importDynamicQuantize(Node &n) {
  Tensor x = n[0];
  Tensor low = minimum(x.reduce<ReduceMinOp>(x.axesFrom(0), false), 0);
  Tensor high = maximum(x.reduce<ReduceMaxOp>(x.axesFrom(0), false), 0);
  Tensor scale = select(high > low, (high - low) / 255, 1);
  Tensor zero = clamp(-low / scale, 0, 255)
                    .apply<RoundOp>()
                    .cast(n.b.getIntegerType(8, /*isSigned=*/false));
  return {Grid{scale, zero}.quantize(x), scale, zero};
}

static Tensor center(Tensor codes, Tensor zero, int64_t axis) {
  return codes.toFloat() - Grid{{}, zero, axis}.spread(zero, codes);
}

/// Applies a `layer` of floats, which sums `terms` products, to integers. They
/// go in digit by digit, so that every sum stays exact.
static Tensor applyExactly(Tensor x, Dim terms,
                           function_ref<Tensor(Tensor)> layer) {
  GraphBuilder &b = x.getBuilder();
  if (!b.require(terms.get() > 0 && terms.get() <= 1 << 15,
                 "needs a static number of at most 32768 terms in each sum"))
    return x;
  int64_t base = llvm::bit_floor(uint64_t((1 << 16) / terms.get()));
  Tensor total;
  for (int64_t place = 1; place < 256; place *= base) {
    Tensor rest = (x / place).apply<FloorOp>();
    Tensor part = layer(place * base < 256 ? floorMod(rest, base) : rest)
                      .cast(b.getI32Type());
    total = total ? total + part * place : part;
  }
  return total;
}

static Tensor importMatMulInteger(Node &n) {
  Tensor y = center(n[1], n.find(3), -1);
  return applyExactly(center(n[0], n.find(2), -2), y.dim(y.rank() > 1 ? -2 : 0),
                      [&](Tensor x) { return multiplyMatrices(x, y); });
}

static Tensor importConvInteger(Node &n) {
  Tensor weights = center(n[1], n.find(3), 0);
  return applyExactly(center(n[0], n.find(2), 1), product(weights.dims(1)),
                      [&](Tensor x) { return buildConv(n, x, weights, {}); });
}

static Tensor addBias(Tensor x, Tensor bias) { return bias ? x + bias : x; }

static Tensor importDynamicMatMul(Node &n) {
  Tensor y = multiplyMatrices(n[0], readReals(n, 1, -1));
  if (auto layer = y.getDefiningOp<FullyConnectedOp>()) {
    layer.setAsymmetricInputs(true);
    layer->setAttr(kDynamicRangeAttr, n.b.getUnitAttr());
  }
  return addBias(y, n.find(4));
}

static Tensor importMatMulIntegerToFloat(Node &n) {
  return addBias(multiplyMatrices(Grid{n[2], n.find(4), -2}.dequantize(n[0]),
                                  Grid{n[3], n.find(5), -1}.dequantize(n[1])),
                 n.find(6));
}

static Tensors importQAttention(Node &n) {
  Tensor projected =
      applyDense(Grid{n[3], n.find(6)}.dequantize(n[0]),
                 Grid{n[4], n.find(7)}.dequantize(n[1]).moveAxis(0, 1), n[2]);
  return buildPackedAttention(n, projected, n.find(5), n.find(8), {});
}

//===----------------------------------------------------------------------===//
// Weights in blocks, which become floats
//===----------------------------------------------------------------------===//

/// Returns `rows` rows of the numbers that `packed` holds, lowest bits first.
static Tensor unpack(Tensor packed, int64_t bits, int64_t rows) {
  GraphBuilder &b = packed.getBuilder();
  DenseElementsAttr bytes = getConstant(packed);
  if (!b.require(bytes && bytes.getElementType().isUnsignedInteger(8) &&
                     bytes.size() <= kMaxElements / 8,
                 "needs constant, packed bytes") ||
      !b.charge(/*ops=*/0, bytes.size()))
    return packed;
  std::vector<float> numbers;
  for (uint8_t byte : bytes.getValues<uint8_t>())
    for (int shift = 0; shift < 8; shift += bits)
      numbers.push_back(byte >> shift & llvm::maxUIntN(bits));
  return b.reals(numbers).reshape({rows, -1});
}

static Tensor importMatMulNBits(Node &n) {
  n.ignore("accuracy_level");
  int64_t bits = n.getInt("bits", 4), rows = n.getInt("N");
  int64_t depth = n.getInt("K"), block = n.getInt("block_size");
  if (!n.b.require((bits == 2 || bits == 4 || bits == 8) &&
                       !n.getInt("weight_prepacked", 0),
                   "needs weights of 2, 4 or 8 bits that are not prepacked"))
    return n[0];
  Dim blocks = divideCeil(Dim(depth), block);
  Tensor zeros = n.b.real(1 << (bits - 1));
  if (Tensor given = n.find(3))
    zeros = (given.isFloat() ? given
                             : unpack(given, bits, rows).slice(1, 0, blocks))
                .reshape({rows, blocks, 1});
  Tensor weights =
      (unpack(n[1], bits, rows).reshape({rows, blocks, block}) - zeros) *
      n[2].reshape({rows, blocks, 1});
  return applyDense(n[0], weights.reshape({rows, -1}).slice(1, 0, depth),
                    n.find(5));
}

static constexpr Operator kQuantizedOperators[] = {
    {"ConvInteger", importConvInteger},
    {"DequantizeLinear", importDequantize},
    {"DynamicQuantizeLinear", importDynamicQuantize},
    {"MatMulInteger", importMatMulInteger},
    {"QLinearConv", importQLinearConv},
    {"QLinearMatMul", importQLinearMatMul},
    {"QuantizeLinear", importQuantize},
    {"com.microsoft.DequantizeLinear", importDequantize},
    {"com.microsoft.DynamicQuantizeMatMul", importDynamicMatMul},
    {"com.microsoft.MatMulIntegerToFloat", importMatMulIntegerToFloat},
    {"com.microsoft.MatMulNBits", importMatMulNBits},
    {"com.microsoft.QAttention", importQAttention},
    {"com.microsoft.QGemm", importQGemm},
    {"com.microsoft.QLinearAdd", importQLinearBinary<AddOp>},
    {"com.microsoft.QLinearAveragePool", importQLinearPool},
    {"com.microsoft.QLinearConcat", importQLinearConcat},
    {"com.microsoft.QLinearGlobalAveragePool", importQLinearPool},
    {"com.microsoft.QLinearLeakyRelu",
     [](Node &n) {
       return writeCodes(
           n, 3,
           readReals(n, 0).apply<LeakyReluOp>(n.getFloat("alpha", 0.01f)));
     }},
    {"com.microsoft.QLinearMul", importQLinearBinary<MulOp>},
    {"com.microsoft.QLinearSigmoid",
     [](Node &n) {
       return writeCodes(n, 3, readReals(n, 0).apply<LogisticOp>());
     }},
    {"com.microsoft.QLinearSoftmax",
     [](Node &n) {
       return writeCodes(n, 3,
                         buildSoftmax(readReals(n, 0), n.getInt("axis", -1),
                                      n.getInt("opset")));
     }},
    {"com.microsoft.QLinearWhere",
     [](Node &n) {
       return Grid::read(n, 7).quantize(
           select(n[0], readReals(n, 1), readReals(n, 4)));
     }},
    {"com.microsoft.QuantizeLinear", importQuantize},
};

ArrayRef<Operator> onnx::getQuantizedOperators() { return kQuantizedOperators; }
