//===- QIntToArith.cpp - Expand elementwise qint ops ----------------------===//

#include "qopt/Conversion/Passes.h"
#include "qopt/Dialect/QInt/IR/QInt.h"
#include "qopt/Dialect/QInt/Utils/Expr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_CONVERTQINTTOARITHPASS
#include "qopt/Conversion/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::qint;

//===----------------------------------------------------------------------===//
// The four roundings
//===----------------------------------------------------------------------===//

static Expr rescaleDouble(Expr value, Expr multiplier, Expr shift) {
  shift = shift.to(value.getElementType());
  Expr left = shift.max(0), right = (-shift).max(0);
  if (!matchPattern(Value(left), m_Zero()))
    value = value.saturatingShift(left);
  if (value.getWidth() == 32) {
    value = value.highProduct(multiplier);
  } else {
    // The product can pass 64 bits, but those of the value's halves cannot.
    multiplier = multiplier.toInt(64);
    Expr low = ((value & INT32_MAX) * multiplier + (1 << 30)) >> 31;
    value = (value >> 31) * multiplier + low;
  }
  if (!matchPattern(Value(right), m_Zero()))
    value = value.roundingShift(right);
  return value.saturate(32);
}

/// Rounds `value * multiplier / 2^amount` once, with ties upward.
static Expr rescaleOnce(Expr value, Expr multiplier, Expr amount) {
  amount = amount.toInt(64);
  Expr half = amount.like(1) << (amount - 1);
  Expr product = value.toInt(64) * multiplier.toInt(64);
  return ((product + half) >> amount).saturate(32);
}

/// Rounds to `i32`, with ties away from zero. `value` is in range.
static Expr roundToInt(Expr value) {
  // The greatest number below a half: a true half would round that one up.
  double half = value.getWidth() == 32 ? std::nextafter(0.5f, 0.0f)
                                       : std::nextafter(0.5, 0.0);
  return (value + value.like(half).apply<math::CopySignOp>(Value(value)))
      .toInt(32);
}

static Expr rescaleFloating(Expr value, Expr multiplier, Expr shift) {
  Type f64 = value.getBuilder().getF64Type();
  Expr power = ((shift.toInt(64) + (1023 - 63)) << 52).bitcast(f64);
  Expr product = value.to(f64) * (multiplier.to(f64) * power);
  return roundToInt(product.clamp(INT32_MIN, INT32_MAX));
}

static Expr rescale(Expr value, ScaleAttr scale) {
  Expr word = value.toInt(32);
  return rescaleDouble(value, word.like(scale.getMultiplier()),
                       word.like(scale.getShift()));
}

//===----------------------------------------------------------------------===//
// One expansion for each op, from its first operand
//===----------------------------------------------------------------------===//

template <typename OpT>
static Expr finish(OpT op, Expr value) {
  return value.finish(op.getOutputZeroPoint(), op.getMin(), op.getMax(),
                      getElementTypeOrSelf(op.getType()));
}

static Expr expand(RescaleOp op, Expr value) {
  Expr multiplier = value.like(op.getMultiplier());
  Expr shift = value.like(op.getShift());
  switch (op.getRounding()) {
  case Rounding::Double:
    return rescaleDouble(value, multiplier, shift);
  case Rounding::Single:
    return rescaleOnce(value, multiplier, shift.like(31) - shift);
  case Rounding::Wide:
    return rescaleOnce(value, (((multiplier >> 15) + 1) >> 1).min(32767),
                       shift.like(15) - shift);
  case Rounding::Floating:
    return rescaleFloating(value, multiplier, shift);
  }
  llvm_unreachable("every rounding is handled");
}

static Expr expand(RequantizeOp op, Expr input) {
  Expr value = input.toInt(32) - op.getInputZeroPoint();
  ScaleAttr scale = op.getScale();
  bool isOne = scale.getMultiplier() == 1 << 30 && scale.getShift() == 1;
  return finish(op, isOne ? value : rescale(value, scale));
}

/// Returns `rescale((code - zeroPoint) * 2^headroom, scale)`.
static Expr rescaleAddend(Expr code, int32_t zeroPoint, ScaleAttr scale) {
  int headroom = AddOp::getHeadroom(code.getWidth());
  Expr difference = code.toInt(32) - zeroPoint;
  if (code.getWidth() == 16 && zeroPoint != 0)
    return rescale(difference << headroom, scale);

  // The headroom's bits are zero, so the high product is the sum of two 32-bit
  // products, which keeps all the lanes of a vector at one width.
  int split = 31 - headroom;
  int32_t high = scale.getMultiplier() >> split;
  int32_t low = scale.getMultiplier() & ((1 << split) - 1);
  Expr product = difference * high;
  if (low)
    product = product + ((difference * low + (1 << (split - 1))) >> split);
  return scale.getShift() ? product.roundingShift(-scale.getShift()) : product;
}

template <typename OpT>
  requires llvm::is_one_of<OpT, AddOp, SubOp>::value
static Expr expand(OpT op, Expr lhs) {
  Expr a = rescaleAddend(lhs, op.getLhsZeroPoint(), op.getLhsScale());
  Expr b = rescaleAddend(lhs.like(op.getRhs()), op.getRhsZeroPoint(),
                         op.getRhsScale());
  Expr sum = std::is_same_v<OpT, AddOp> ? a + b : a - b;
  return finish(op, rescale(sum, op.getOutputScale()));
}

static Expr expand(MulOp op, Expr lhs) {
  bool isSymmetric = !op.getLhsZeroPoint() && !op.getRhsZeroPoint();
  unsigned width = lhs.getWidth() == 8 || isSymmetric ? 32 : 64;
  Expr a = lhs.toInt(width) - op.getLhsZeroPoint();
  Expr b = lhs.like(op.getRhs()).toInt(width) - op.getRhsZeroPoint();
  return finish(op, rescale(a * b, op.getScale()));
}

static Expr expand(QuantizeOp op, Expr input) {
  unsigned width = getElementTypeOrSelf(op.getType()).getIntOrFloatBitWidth();
  int32_t zeroPoint = op.getZeroPoint();
  Expr ratio = input / op.getScale().convertToFloat();
  ratio = ratio.where(ratio.eq(ratio), 0)
              .clamp(llvm::minIntN(width) - zeroPoint,
                     llvm::maxIntN(width) - zeroPoint);
  return (roundToInt(ratio) + zeroPoint).toInt(width);
}

static Expr expand(DequantizeOp op, Expr input) {
  return (input.toInt(32) - op.getZeroPoint()).toFloat() *
         op.getScale().convertToFloat();
}

namespace {

template <typename OpT>
struct Expansion : OpRewritePattern<OpT> {
  using OpRewritePattern<OpT>::OpRewritePattern;

  LogicalResult matchAndRewrite(OpT op,
                                PatternRewriter &rewriter) const override {
    if (isa<TensorType>(op.getType()))
      return rewriter.notifyMatchFailure(op, "works on tensors");
    Value result = expand(op, Expr(rewriter, op.getLoc(), op->getOperand(0)));
    rewriter.replaceOp(op, result);
    return success();
  }
};

/// Reads the table from a global, which ops with equal tables share.
struct LookupExpansion : OpRewritePattern<LookupOp> {
  using Globals = DenseMap<Attribute, memref::GlobalOp>;

  LookupExpansion(MLIRContext *context, const Globals &globals)
      : OpRewritePattern(context), globals(globals) {}

  LogicalResult matchAndRewrite(LookupOp op,
                                PatternRewriter &rewriter) const override {
    if (isa<TensorType>(op.getType()))
      return rewriter.notifyMatchFailure(op, "works on tensors");
    Location loc = op.getLoc();
    memref::GlobalOp global = globals.lookup(op.getTableAttr());
    Value table = memref::GetGlobalOp::create(rewriter, loc, global.getType(),
                                              global.getSymName());
    Expr index = Expr(rewriter, loc, op.getInput()).toInt(32) + 128;
    auto type = dyn_cast<VectorType>(op.getType());
    if (!type) {
      rewriter.replaceOpWithNewOp<memref::LoadOp>(op, table,
                                                  Value(index.toIndex()));
      return success();
    }
    Value base = arith::ConstantIndexOp::create(rewriter, loc, 0);
    Value all = Expr::get(rewriter, loc, type.clone(rewriter.getI1Type()), -1);
    rewriter.replaceOpWithNewOp<vector::GatherOp>(
        op, type, table, base, Value(index), all, op.getInput());
    return success();
  }

  const Globals &globals;
};

struct ConvertQIntToArithPass
    : qopt::impl::ConvertQIntToArithPassBase<ConvertQIntToArithPass> {
  void runOnOperation() override {
    LookupExpansion::Globals globals = createTables();
    RewritePatternSet patterns(&getContext());
    populateQIntToArithPatterns(patterns);
    patterns.add<LookupExpansion>(&getContext(), globals);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }

  LookupExpansion::Globals createTables() {
    LookupExpansion::Globals globals;
    SymbolTable symbols(getOperation());
    OpBuilder b(&getContext());
    auto type = MemRefType::get(256, b.getI8Type());
    getOperation().walk([&](LookupOp op) {
      if (isa<TensorType>(op.getType()) || globals.contains(op.getTableAttr()))
        return;
      auto entries = DenseElementsAttr::get(
          RankedTensorType::get(256, b.getI8Type()), op.getTable());
      auto global = memref::GlobalOp::create(
          b, op.getLoc(), "table" + std::to_string(globals.size()),
          b.getStringAttr("private"), type, entries, /*constant=*/true,
          b.getI64IntegerAttr(64));
      symbols.insert(global, getOperation().getBody()->begin());
      globals[op.getTableAttr()] = global;
    });
    return globals;
  }
};

} // namespace

void qopt::populateQIntToArithPatterns(RewritePatternSet &patterns) {
  patterns.add<Expansion<RescaleOp>, Expansion<RequantizeOp>, Expansion<AddOp>,
               Expansion<SubOp>, Expansion<MulOp>, Expansion<QuantizeOp>,
               Expansion<DequantizeOp>>(patterns.getContext());
}
