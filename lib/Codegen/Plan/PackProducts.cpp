//===- PackProducts.cpp - Byte matrices for dot products ------------------===//

#include "PassDetail.h"

#include "qopt/Dialect/QInt/Utils/Expr.h"
#include "qopt/Target/Core.h"

#include "mlir/Dialect/Tensor/Utils/Utils.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_PACKPRODUCTSPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;
using utils::IteratorType;

/// The bytes in one word of a dot product.
constexpr int64_t kGroup = 4;
/// Packing pays if the sum is this long, and each byte is used this often.
constexpr int64_t kMinDepth = 8, kMinReuse = 8;

namespace {
/// One side of a product: `tensor[map] - zeroPoint`.
struct Factor {
  Value tensor;
  AffineMap map;
  int64_t zeroPoint = 0;
  /// The axis that the sum runs along.
  unsigned axis = 0;

  SmallVector<int64_t> getShapeWithDepth(int64_t depth) const {
    auto shape = llvm::to_vector(cast<ShapedType>(tensor.getType()).getShape());
    shape[axis] = depth;
    return shape;
  }
};

class ProductPacker {
public:
  explicit ProductPacker(linalg::GenericOp op) : op(op), b(op.getLoc(), op) {}

  bool match();
  void rewrite(bool isLhsUnsigned);

private:
  using Body = function_ref<Value(ArrayRef<Expr>)>;

  std::optional<Factor> matchFactor(Value term);
  Value createEmpty(ArrayRef<int64_t> shape);
  Value createGeneric(ValueRange inputs, Value init, ArrayRef<AffineMap> maps,
                      Body body);
  Value pack(const Factor &factor, bool makeUnsigned);
  Value sum(const Factor &factor);

  linalg::GenericOp op;
  ImplicitLocOpBuilder b;
  /// The one reduction with more than one step, and its length.
  unsigned depthLoop = 0;
  int64_t depth = 1;
  Factor factors[2];
};
} // namespace

static AffineMap setToZero(AffineMap map, unsigned loop) {
  MLIRContext *context = map.getContext();
  return map.replace(getAffineDimExpr(loop, context),
                     getAffineConstantExpr(0, context), map.getNumDims(), 0);
}

std::optional<Factor> ProductPacker::matchFactor(Value term) {
  Factor factor;
  if (isa_and_present<arith::SubIOp, arith::AddIOp>(term.getDefiningOp())) {
    Operation *shift = term.getDefiningOp();
    std::optional<int64_t> amount = getConstantIntValue(shift->getOperand(1));
    if (!amount)
      return std::nullopt;
    factor.zeroPoint = isa<arith::SubIOp>(shift) ? *amount : -*amount;
    term = shift->getOperand(0);
  }
  auto extension = term.getDefiningOp<arith::ExtSIOp>();
  auto code = extension ? dyn_cast<BlockArgument>(extension.getIn()) : nullptr;
  if (!code || code.getOwner() != op.getBody() || !code.getType().isInteger(8))
    return std::nullopt;

  OpOperand *operand = op.getMatchingOpOperand(code);
  factor.tensor = operand->get();
  factor.map = op.getMatchingIndexingMap(operand);
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  for (auto [loop, extent] : llvm::enumerate(extents))
    if (extent == 1)
      factor.map = setToZero(factor.map, loop);
  factor.map = simplifyAffineMap(factor.map);
  std::optional<unsigned> axis =
      factor.map.getResultPosition(b.getAffineDimExpr(depthLoop));
  if (!axis ||
      !factor.map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      llvm::product_of(extents) <
          kMinReuse * llvm::product_of(op.getShape(operand)))
    return std::nullopt;
  factor.axis = *axis;
  return factor;
}

bool ProductPacker::match() {
  if (!op.hasPureTensorSemantics() || op.hasDynamicShape() ||
      op.getNumResults() != 1 ||
      !op.getIndexingMapsArray().back().isProjectedPermutation())
    return false;
  for (auto [loop, extent, type] :
       llvm::enumerate(op.getStaticLoopRanges(), op.getIteratorTypesArray())) {
    if (type == IteratorType::parallel || extent == 1)
      continue;
    if (depth != 1)
      return false;
    depthLoop = loop, depth = extent;
  }

  Value total = op.getRegionOutputArgs().front();
  auto add = op.getBody()
                 ->getTerminator()
                 ->getOperand(0)
                 .getDefiningOp<arith::AddIOp>();
  if (depth < kMinDepth || !add || !add.getType().isInteger(32) ||
      !llvm::is_contained(add.getOperands(), total))
    return false;
  auto product =
      add.getOperand(add.getLhs() == total).getDefiningOp<arith::MulIOp>();
  if (!product)
    return false;
  for (auto [factor, term] : llvm::zip_equal(factors, product.getOperands())) {
    std::optional<Factor> found = matchFactor(term);
    if (!found)
      return false;
    factor = *found;
  }
  return true;
}

Value ProductPacker::createEmpty(ArrayRef<int64_t> shape) {
  return tensor::EmptyOp::create(b, shape, b.getI32Type());
}

/// The last of `maps` is the result's; loops that no map uses are dropped.
Value ProductPacker::createGeneric(ValueRange inputs, Value init,
                                   ArrayRef<AffineMap> maps, Body body) {
  SmallVector<AffineMap> used = compressUnusedDims(maps);
  SmallVector<IteratorType> types;
  for (unsigned loop : llvm::seq(used.back().getNumDims()))
    types.push_back(used.back().isFunctionOfDim(loop)
                        ? IteratorType::parallel
                        : IteratorType::reduction);
  auto generic = linalg::GenericOp::create(
      b, init.getType(), inputs, init, used, types,
      [&](OpBuilder &inner, Location loc, ValueRange arguments) {
        linalg::YieldOp::create(
            inner, loc,
            body(llvm::map_to_vector(arguments, [&](Value argument) {
              return Expr(inner, loc, argument);
            })));
      });
  return generic.getResult(0);
}

/// Returns words of consecutive bytes, with zeros after the last.
Value ProductPacker::pack(const Factor &factor, bool makeUnsigned) {
  int64_t words = llvm::divideCeil(depth, kGroup);
  Value bytes = factor.tensor;
  if (depth % kGroup != 0)
    bytes = tensor::createPadHighOp(
        RankedTensorType::get(factor.getShapeWithDepth(words * kGroup),
                              b.getI8Type()),
        bytes, arith::ConstantIntOp::create(b, 0, 8), /*nofold=*/false,
        b.getLoc(), b);

  AffineMap identity = b.getMultiDimIdentityMap(factor.map.getNumResults());
  AffineExpr word = b.getAffineDimExpr(factor.axis);
  SmallVector<AffineMap> maps;
  for (int64_t byte : llvm::seq(kGroup))
    maps.push_back(
        identity.replace(word, word * kGroup + byte, identity.getNumDims(), 0));
  maps.push_back(identity);
  return createGeneric(SmallVector<Value>(kGroup, bytes),
                       createEmpty(factor.getShapeWithDepth(words)), maps,
                       [&](ArrayRef<Expr> x) -> Value {
                         Expr packed = x[0].toInt(32) & 255;
                         for (int64_t byte : llvm::seq<int64_t>(1, kGroup))
                           packed = packed | (x[byte].toInt(32) & 255)
                                                 << 8 * byte;
                         return makeUnsigned ? packed ^ int32_t(0x80808080)
                                             : packed;
                       });
}

Value ProductPacker::sum(const Factor &factor) {
  AffineMap identity = b.getMultiDimIdentityMap(factor.map.getNumResults());
  Value zero = arith::ConstantIntOp::create(b, 0, 32);
  Value init =
      linalg::FillOp::create(b, zero, createEmpty(factor.getShapeWithDepth(1)))
          .result();
  return createGeneric(
      factor.tensor, init, {identity, setToZero(identity, factor.axis)},
      [](ArrayRef<Expr> x) -> Value { return x[1] + x[0].toInt(32); });
}

/// sum((a - p)(b - q)) = sum(a b) - p sum(b) - q (sum(a) - depth p). Making `a`
/// unsigned adds 128 to it and to `p`. Any overflow on the way cancels out.
void ProductPacker::rewrite(bool isLhsUnsigned) {
  auto &[lhs, rhs] = factors;
  AffineMap resultMap = op.getIndexingMapsArray().back();
  Value lhsWords = pack(lhs, isLhsUnsigned), rhsWords = pack(rhs, false);
  Value result = createGeneric(
      {lhsWords, rhsWords}, op.getOutputs().front(),
      {lhs.map, rhs.map, resultMap}, [](ArrayRef<Expr> x) -> Value {
        return x[2].apply<kernel::DotOp>(Value(x[0]), Value(x[1]));
      });

  auto subtract = [&](const Factor &factor, int64_t times, int64_t excess) {
    if (times == 0)
      return;
    Value sums = sum(factor);
    result = createGeneric(
        {result, sums},
        createEmpty(cast<ShapedType>(result.getType()).getShape()),
        {resultMap, setToZero(factor.map, depthLoop), resultMap},
        [&](ArrayRef<Expr> x) -> Value {
          return x[0] - (x[1] - int32_t(excess)) * int32_t(times);
        });
  };
  subtract(rhs, lhs.zeroPoint + (isLhsUnsigned ? 128 : 0), 0);
  subtract(lhs, rhs.zeroPoint, depth * lhs.zeroPoint);
  op->replaceAllUsesWith(ValueRange(result));
  op.erase();
}

namespace {
struct PackProductsPass : qopt::impl::PackProductsPassBase<PackProductsPass> {
  void runOnOperation() override {
    Core core = Core::get(kernel::TargetAttr::lookup(getOperation()));
    if (!core.findMac(kernel::Method::Dot))
      return;
    getOperation().walk([&](linalg::GenericOp op) {
      if (ProductPacker packer(op); packer.match())
        packer.rewrite(core.hasUnsignedDot);
    });
  }
};
} // namespace
