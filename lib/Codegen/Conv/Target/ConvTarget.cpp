//===- ConvTarget.cpp - Portable primitives -------------------------------===//

#include "Target/ConvTarget.h"

#include "qopt/Dialect/QInt/IR/QInt.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/TargetParser/Triple.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

std::unique_ptr<ConvTarget> ConvTarget::create(Operation *module) {
  auto target = kernel::TargetAttr::lookup(module);
  if (!target) {
    module->emitError("needs the attribute '")
        << kernel::TargetAttr::kAttrName << "'";
    return nullptr;
  }
  llvm::Triple triple(target.getTriple());
  // Packed constants are little-endian, so other targets are offered nothing.
  if (!triple.isLittleEndian())
    return std::make_unique<ConvTarget>();
  if (triple.isAArch64() && target.hasFeature("neon"))
    return createAArch64Target(target);
  if (triple.isRISCV() && target.hasFeature("zve32x"))
    return createRISCVTarget(target);
  if (triple.isX86() && target.hasFeature("avx2"))
    return createX86Target(target);

  auto portable = std::make_unique<ConvTarget>();
  // Each lane is taken to need a register, which keeps tiles and code small.
  portable->table.registerBytes = 4;
  portable->table.registers = 18;
  portable->table.offers = {{Method::Wide, 4, 4, 3, 4},
                            {Method::Float, 4, 4, 4, 4}};
  return portable;
}

int64_t conv::getStepDepth(Method method) {
  switch (method) {
  case Method::Matrix:
    return 8;
  case Method::Dot:
    return 4;
  case Method::Pair:
    return 2;
  default:
    return 1;
  }
}

Value ConvTarget::multiplyAdd(KernelBuilder &b, Method method, Value sums,
                              Value activations, Value weights) const {
  int64_t lanes =
      getLanes(isa<VectorType>(weights.getType()) ? weights : activations);
  if (method == Method::Float)
    return LLVM::FMulAddOp::create(b, b.spread(activations, lanes), weights,
                                   sums);
  unsigned width = method == Method::Wide ? 32 : 16;
  auto widen = [&](Value operand) {
    return b.spread(operand, lanes).toInt(width);
  };
  Expr product = widen(activations) * widen(weights);
  return sums ? product + sums : product;
}

Expr ConvTarget::scaleFloatBits(KernelBuilder &b, Value accumulators,
                                Value multiplier, Value addend) {
  auto asFloats = [&](Value bits) -> Value {
    return b.spread(bits, getLanes(accumulators)).bitcast(b.getF32Type());
  };
  return b
      .expr(LLVM::FMAOp::create(b, asFloats(accumulators), asFloats(multiplier),
                                asFloats(addend)))
      .bitcast(b.getI32Type());
}

Value ConvTarget::rescale(KernelBuilder &b,
                          const RescaleOperands &rescale) const {
  assert(rescale.form == RescaleForm::General && "a form without a sequence");
  int64_t lanes = getLanes(rescale.accumulators);
  Value codes = qint::RescaleOp::create(
      b, rescale.accumulators, b.spread(rescale.multiplier, lanes),
      b.spread(rescale.second, lanes), qint::Rounding::Double);
  return narrow(b, codes, rescale.zeroPoint, rescale.isUnsigned);
}

Value ConvTarget::narrow(KernelBuilder &b, Value codes, Value zeroPoint,
                         bool isUnsigned) const {
  assert(!isUnsigned && "only unsigned dot products want unsigned codes");
  Expr halves = b.expr(codes).saturate(16);
  if (zeroPoint)
    halves = b.intrinsic("sadd.sat", Value(halves).getType(),
                         {halves, b.spread(zeroPoint, getLanes(codes))});
  return halves.saturate(8);
}

Value ConvTarget::addCodes(KernelBuilder &b, Value lhs, Value rhs,
                           const AffineAdd &affine, LoadNumber load) const {
  auto word = [&](int32_t value) {
    return b.spread(load(b.getI32Type(), value), getLanes(lhs));
  };
  Expr sum = word(affine.offset);
  sum = sum + b.expr(lhs).toInt(32) * word(affine.lhsMultiplier);
  sum = sum + b.expr(rhs).toInt(32) * word(affine.rhsMultiplier);
  return narrow(b, sum >> affine.shift, Value(), /*isUnsigned=*/false);
}

static LaneOffsets getStridedOffsets(int64_t stride, int64_t count,
                                     int64_t lanes) {
  LaneOffsets offsets(lanes);
  for (int64_t lane = 0; lane < count; ++lane)
    offsets[lane] = lane * stride;
  return offsets;
}

Value ConvTarget::loadStrided(KernelBuilder &b, Value pointer, int64_t stride,
                              int64_t count, int64_t lanes) const {
  return b.gather(b.getI8Type(), pointer,
                  getStridedOffsets(stride, count, lanes),
                  /*mayOverread=*/false);
}

void ConvTarget::storeStrided(KernelBuilder &b, Value bytes, Value pointer,
                              int64_t stride, int64_t count) const {
  b.scatter(bytes, pointer, getStridedOffsets(stride, count, getLanes(bytes)));
}
