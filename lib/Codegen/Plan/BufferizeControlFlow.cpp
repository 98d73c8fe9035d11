//===- BufferizeControlFlow.cpp - Branches and loops on memrefs -----------===//

// Each tensor that flows through a branch or a loop gets one place outside it,
// so that only scalars remain as results and block arguments. Lists of places
// run parallel to lists of values, and have an empty entry for a scalar.

#include "Bufferizer.h"

using namespace mlir;
using namespace mlir::qopt;

static SmallVector<Type> getScalarTypes(ValueRange values) {
  return llvm::filter_to_vector(
      values.getTypes(), [](Type type) { return !isa<TensorType>(type); });
}

/// With `ownLifetime`, the places are a loop's own: uses of the same memory
/// outside the loop do not keep its body from overwriting them.
void Bufferizer::bindAll(ValueRange values, ArrayRef<Storage> places,
                         ValueRange newScalars, bool ownLifetime) {
  auto next = newScalars.begin();
  for (auto [value, place] : llvm::zip_equal(values, places)) {
    if (!isTensor(value))
      scalars.map(value, *next++);
    else
      bind(value, {place.view, place.memref,
                   ownLifetime ? &lastUses.emplace_back() : place.lastUse});
  }
}

/// Copies all `values` to their `places` as if at the same time.
void Bufferizer::copyAll(ValueRange values, ArrayRef<Storage> places) {
  DenseSet<Value> written;
  for (const Storage &place : places)
    written.insert(place.view.buffer);
  SmallVector<Value> saved(values.size());
  for (auto [value, place, temporary] :
       llvm::zip_equal(values, places, saved)) {
    auto source = storages.find(value);
    if (source == storages.end() || source->second.view == place.view ||
        !written.contains(source->second.view.buffer))
      continue;
    Storage storage = allocate(value);
    copy(value, storage);
    temporary = storage.memref;
  }
  for (auto [value, place, temporary] :
       llvm::zip_equal(values, places, saved)) {
    if (temporary)
      memref::CopyOp::create(b, value.getLoc(), temporary, place.memref);
    else if (isTensor(value))
      copy(value, place);
  }
}

/// Converts a block whose `yielded` values go to `places` that it does not
/// otherwise read.
LogicalResult Bufferizer::convertBody(Block &block, ValueRange yielded,
                                      ArrayRef<Storage> places) {
  for (auto [value, place] : llvm::zip_equal(yielded, places))
    if (isTensor(value))
      wishFor(value, block.getTerminator(), {{place.view, place.memref}});
  if (failed(convertBlock(block)))
    return failure();
  for (auto [value, place] : llvm::zip_equal(yielded, places))
    if (isTensor(value))
      copy(value, place);
  return success();
}

SmallVector<Bufferizer::Storage>
Bufferizer::getCarried(MutableArrayRef<OpOperand> inits, ValueRange results) {
  SmallVector<Storage> places(inits.size());
  for (auto [index, init] : llvm::enumerate(inits))
    if (isTensor(init.get()))
      places[index] =
          getWritable(init, results.empty() ? Value() : results[index]);
  return places;
}

LogicalResult Bufferizer::convertIf(scf::IfOp op) {
  SmallVector<Storage> places;
  for (Value result : op.getResults())
    places.push_back(isTensor(result) ? getFreshStorage(result) : Storage());
  auto branch = scf::IfOp::create(
      b, op.getLoc(), getScalarTypes(op.getResults()),
      scalars.lookup(op.getCondition()), /*addThenBlock=*/false,
      /*addElseBlock=*/false);
  for (auto [source, region] :
       llvm::zip_equal(op->getRegions(), branch->getRegions())) {
    if (source.empty())
      continue;
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&region);
    ValueRange yielded = source.front().getTerminator()->getOperands();
    if (failed(convertBody(source.front(), yielded, places)))
      return failure();
    scf::YieldOp::create(b, op.getLoc(), mapScalars(yielded));
  }
  bindAll(op.getResults(), places, branch.getResults(), /*ownLifetime=*/false);
  return success();
}

LogicalResult Bufferizer::convertFor(scf::ForOp op) {
  SmallVector<Storage> places =
      getCarried(op.getInitArgsMutable(), op.getResults());
  LogicalResult status = success();
  auto loop = scf::ForOp::create(
      b, op.getLoc(), scalars.lookup(op.getLowerBound()),
      scalars.lookup(op.getUpperBound()), scalars.lookup(op.getStep()),
      mapScalars(op.getInitArgs()),
      [&](OpBuilder &, Location loc, Value index, ValueRange carried) {
        scalars.map(op.getInductionVar(), index);
        bindAll(op.getRegionIterArgs(), places, carried, /*ownLifetime=*/true);
        if (failed(status = convertBlock(*op.getBody())))
          return;
        copyAll(op.getYieldedValues(), places);
        scf::YieldOp::create(b, loc, mapScalars(op.getYieldedValues()));
      },
      op.getUnsignedCmp());
  bindAll(op.getResults(), places, loop.getResults(), /*ownLifetime=*/false);
  return status;
}

LogicalResult Bufferizer::convertWhile(scf::WhileOp op) {
  SmallVector<Storage> carried = getCarried(op.getInitsMutable(), {});

  // A value that the condition passes on unchanged stays where it is.
  scf::ConditionOp condition = op.getConditionOp();
  SmallVector<Storage> passed;
  DenseSet<Value> seen;
  for (Value value : condition.getArgs()) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (argument && argument.getOwner() == op.getBeforeBody() &&
        seen.insert(value).second)
      passed.push_back(carried[argument.getArgNumber()]);
    else
      passed.push_back(isTensor(value) ? allocate(value) : Storage());
  }

  LogicalResult status = success();
  auto loop = scf::WhileOp::create(
      b, op.getLoc(), getScalarTypes(op.getResults()),
      mapScalars(op.getInits()),
      [&](OpBuilder &, Location loc, ValueRange arguments) {
        bindAll(op.getBeforeArguments(), carried, arguments,
                /*ownLifetime=*/true);
        if (failed(status = convertBlock(*op.getBeforeBody())))
          return;
        for (auto [value, place] : llvm::zip_equal(condition.getArgs(), passed))
          if (isTensor(value))
            copy(value, place);
        scf::ConditionOp::create(b, loc,
                                 scalars.lookup(condition.getCondition()),
                                 mapScalars(condition.getArgs()));
      },
      [&](OpBuilder &, Location loc, ValueRange arguments) {
        bindAll(op.getAfterArguments(), passed, arguments,
                /*ownLifetime=*/true);
        if (failed(status) || failed(status = convertBlock(*op.getAfterBody())))
          return;
        copyAll(op.getYieldedValues(), carried);
        scf::YieldOp::create(b, loc, mapScalars(op.getYieldedValues()));
      });
  bindAll(op.getResults(), passed, loop.getResults(), /*ownLifetime=*/false);
  return status;
}
