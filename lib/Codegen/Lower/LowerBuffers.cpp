//===- LowerBuffers.cpp - Replace memrefs by pointers ---------------------===//

#include "PassDetail.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_LOWERBUFFERSPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

/// Returns the address of the first element of `memref`, or null. It is worked
/// out anew at each use, which keeps live ranges short.
static Value computeAddress(OpBuilder &b, Location loc, Value memref) {
  Operation *producer = memref.getDefiningOp();
  if (!producer)
    return isa<LLVM::LLVMPointerType>(memref.getType()) ? memref : Value();
  auto offsetFrom = [&](Value source, Type element, OpFoldResult offset) {
    Value base = computeAddress(b, loc, source);
    return base ? offsetAddress(b, loc, base, element, offset) : base;
  };
  return llvm::TypeSwitch<Operation *, Value>(producer)
      .Case([&](memref::GetGlobalOp op) {
        return LLVM::AddressOfOp::create(
            b, loc, b.getType<LLVM::LLVMPointerType>(), op.getNameAttr());
      })
      .Case([&](memref::ViewOp op) {
        return offsetFrom(op->getOperand(0), b.getI8Type(), op.getByteShift());
      })
      .Case([&](memref::ReinterpretCastOp op) {
        return offsetFrom(op->getOperand(0), getElementTypeOrSelf(op),
                          op.getMixedOffsets().front());
      })
      .Case([&](UnrealizedConversionCastOp op) { return op.getOperand(0); })
      .Default([](Operation *) { return Value(); });
}

static Value getElementAddress(OpBuilder &b, Location loc, Value memref,
                               ValueRange indices) {
  auto type = cast<MemRefType>(memref.getType());
  Value address = getAddress(b, loc, memref);
  for (auto [index, stride] :
       llvm::zip_equal(indices, type.getStridesAndOffset().first))
    address = offsetAddress(
        b, loc, address, type.getElementType(),
        b.createOrFold<arith::MulIOp>(
            loc, index, arith::ConstantIndexOp::create(b, loc, stride)));
  return address;
}

/// Rewrites an op that reads or writes a memref in terms of its address.
static void lowerAccess(Operation *op) {
  IRRewriter b(op);
  Location loc = op->getLoc();
  if (auto load = dyn_cast<memref::LoadOp>(op)) {
    Value address =
        getElementAddress(b, loc, load.getMemRef(), load.getIndices());
    b.replaceOp(op, loadElements(b, loc, load.getType(), address));
  } else if (auto store = dyn_cast<memref::StoreOp>(op)) {
    storeElements(
        b, loc, store.getValue(),
        getElementAddress(b, loc, store.getMemRef(), store.getIndices()));
    b.eraseOp(op);
  } else if (auto gather = dyn_cast<vector::GatherOp>(op)) {
    Type element = gather.getVectorType().getElementType();
    Value addresses = offsetAddress(
        b, loc,
        getElementAddress(b, loc, gather.getBase(), gather.getOffsets()),
        element, gather.getIndices());
    b.replaceOpWithNewOp<LLVM::masked_gather>(
        op, gather.getType(), addresses, gather.getMask(), gather.getPassThru(),
        getElementBytes(element));
  }
}

static void lowerGlobal(memref::GlobalOp global) {
  auto value = cast<DenseElementsAttr>(global.getInitialValueAttr());
  Type element = getMemoryType(value.getElementType());
  if (element != value.getElementType())
    value =
        value.mapValues(element, [](const APInt &bit) { return bit.zext(8); });
  int64_t count = value.getNumElements();
  OpBuilder b(global);
  LLVM::GlobalOp::create(
      b, global.getLoc(), LLVM::LLVMArrayType::get(element, count),
      /*isConstant=*/true, LLVM::Linkage::Private, global.getSymName(),
      value.getType().getRank() == 1 && count > 0
          ? value
          : value.reshape(RankedTensorType::get(count, element)),
      global.getAlignment().value_or(getElementBytes(element)));
  global.erase();
}

static bool isMemRef(Type type) { return isa<MemRefType>(type); }

static LogicalResult lowerFunction(func::FuncOp function) {
  function.walk(lowerAccess);

  Builder builder(function.getContext());
  for (BlockArgument argument : function.getArguments())
    if (isMemRef(argument.getType()))
      argument.setType(builder.getType<LLVM::LLVMPointerType>());
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(), function.getResultTypes()));

  function.walk([](UnrealizedConversionCastOp op) {
    if (!isa<LLVM::LLVMPointerType>(op.getType(0)))
      return;
    IRRewriter b(op);
    if (Value address = computeAddress(b, op.getLoc(), op.getOperand(0)))
      b.replaceOp(op, address);
  });

  WalkResult result = function.walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) -> WalkResult {
        if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
          op->erase();
        else if (llvm::any_of(op->getOperandTypes(), isMemRef))
          return op->emitOpError("cannot be compiled on memrefs");
        return WalkResult::advance();
      });
  return failure(result.wasInterrupted());
}

namespace {
struct LowerBuffersPass : qopt::impl::LowerBuffersPassBase<LowerBuffersPass> {
  void runOnOperation() override {
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps())) {
      if (auto global = dyn_cast<memref::GlobalOp>(op)) {
        if (!global.getConstantInitValue()) {
          global.emitOpError("must be a constant, or lie in the arena");
          return signalPassFailure();
        }
        lowerGlobal(global);
      } else if (auto function = dyn_cast<func::FuncOp>(op)) {
        if (!function.isExternal() && failed(lowerFunction(function)))
          return signalPassFailure();
      }
    }
  }
};
} // namespace
