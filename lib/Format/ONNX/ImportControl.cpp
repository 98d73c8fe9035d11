//===- ImportControl.cpp - Branches and loops -----------------------------===//

#include "Formulas.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

static SmallVector<Value> toValues(ArrayRef<Tensor> tensors) {
  return SmallVector<Value>(tensors);
}

/// Builds a region of `op`, whose block takes `arguments`.
static void buildRegion(GraphBuilder &b, Region &region, TypeRange arguments,
                        function_ref<Tensors(ArrayRef<Tensor>)> body) {
  OpBuilder::InsertionGuard guard(b);
  Block *block = b.createBlock(&region, {}, arguments,
                               SmallVector<Location>(arguments.size(), b.loc));
  Tensors results = body(llvm::map_to_vector(
      block->getArguments(), [&](Value each) { return Tensor(b, each); }));
  YieldOp::create(b, b.loc, toValues(results));
}

/// The dialect's regions are isolated. Copies the constants that those of `op`
/// use into them, and returns the other values, which become their arguments.
static SmallVector<Value> isolate(GraphBuilder &b, Operation *op) {
  SetVector<Value> outer;
  getUsedValuesDefinedAbove(op->getRegions(), outer);
  b.charge(outer.size());
  for (Region &region : op->getRegions()) {
    auto builder = OpBuilder::atBlockBegin(&region.front());
    for (Value value : outer)
      replaceAllUsesInRegionWith(
          value,
          getConstant(value)
              ? builder.clone(*value.getDefiningOp())->getResult(0)
              : Value(region.addArgument(value.getType(), value.getLoc())),
          region);
  }
  return llvm::filter_to_vector(outer, std::not_fn(getConstant));
}

/// Replaces `draft`, whose results were not yet known, by an op with `types`.
static Tensors finish(GraphBuilder &b, Operation *draft, ValueRange operands,
                      TypeRange types) {
  OperationState state(b.loc, draft->getName(), operands, types);
  for (Region &region : draft->getRegions())
    state.addRegion()->takeBody(region);
  Operation *op = b.create(state);
  draft->erase();
  return llvm::map_to_vector<4>(op->getResults(),
                                [&](Value each) { return Tensor(b, each); });
}

static Tensors importIf(Node &n) {
  GraphBuilder &b = n.b;
  Tensor condition = n[0];
  StringRef branches[] = {"then_branch", "else_branch"};
  if (getConstant(condition)) {
    bool isTrue = condition.toInt();
    n.ignore(branches[isTrue]);
    return n.importGraph(branches[!isTrue], {});
  }
  auto draft = IfOp::create(b, b.loc, TypeRange(), condition, ValueRange());
  for (auto [region, name] : llvm::zip_equal(draft->getRegions(), branches))
    buildRegion(b, region, {},
                [&](ArrayRef<Tensor>) { return n.importGraph(name, {}); });
  if (b.hasFailed())
    return {};
  SmallVector<Value> operands{condition};
  operands.append(isolate(b, draft));
  return finish(b, draft, operands,
                draft.getThenRegion().front().back().getOperandTypes());
}

Tensors onnx::buildLoop(GraphBuilder &b, Dim count, ArrayRef<Tensor> states,
                        function_ref<Tensors(Tensor, ArrayRef<Tensor>)> step,
                        bool hasCondition) {
  // A first step outside the loop tells the shapes of the rows. Nothing else
  // uses it.
  Tensor zero = b.scalar(0, b.getI32Type());
  Tensors first = step(zero, states), carried{zero};
  if (!b.require(first.size() >= states.size(), "has too few outputs"))
    return {};
  llvm::append_range(carried, states);
  for (Tensor row : llvm::drop_begin(first, states.size()))
    carried.push_back(b.fill(join({count, row.dims()}), Term(0).like(row)));

  SmallVector<Value> operands = toValues(carried);
  auto types = llvm::to_vector(ValueRange(operands).getTypes());
  auto draft = WhileOp::create(b, b.loc, TypeRange(), ValueRange());
  buildRegion(b, draft.getCondition(), types, [&](ArrayRef<Tensor> values) {
    Tensor goesOn = values[0] < count;
    return Tensors{hasCondition ? goesOn & values[1].reshape({}) : goesOn};
  });
  buildRegion(b, draft.getBody(), types, [&](ArrayRef<Tensor> values) {
    Tensor index = values[0];
    Tensors next = step(index, values.slice(1, states.size()));
    if (b.hasFailed())
      return next;
    next.insert(next.begin(), index + 1);
    for (auto [row, rows] :
         llvm::drop_begin(llvm::zip(next, values), states.size() + 1))
      row = rows.apply<DynamicUpdateSliceOp>(
          row.unsqueeze(0), b.list(join({Dim(index), Dims(row.rank(), 0)})));
    return next;
  });
  if (b.hasFailed())
    return {};

  SmallVector<Value> captured = isolate(b, draft);
  Block &body = draft.getBody().front();
  body.back().insertOperands(body.back().getNumOperands(),
                             body.getArguments().take_back(captured.size()));
  operands.append(captured);
  Tensors results = finish(b, draft, operands, ValueRange(operands).getTypes());
  return Tensors(ArrayRef(results).slice(1, carried.size() - 1));
}

static Tensors importLoop(Node &n) {
  GraphBuilder &b = n.b;
  Tensor yes = b.scalar(1, b.getI1Type()), condition = n.find(1);
  Tensors states{condition ? condition.reshape({}) : yes};
  states.append(n.getInputs(2));
  Dim count = n.find(0) ? max(n[0].toDim(), 0) : INT32_MAX;

  auto isTrue = [](Tensor flag) { return getConstant(flag) && flag.toInt(); };
  auto step = [&](Tensor index, ArrayRef<Tensor> values) {
    // The body runs only while its condition holds.
    Tensors inputs{index.cast(b.getI64Type()), yes};
    llvm::append_range(inputs, values.drop_front());
    Tensors results = n.importGraph("body", inputs);
    if (results.empty())
      return results;
    results[0] = condition ? results[0].reshape({}) : yes;
    b.require(results.size() <= values.size() ||
                  (n.find(0) && isTrue(states[0]) && isTrue(results[0])),
              "has scan outputs whose length depends on the data");
    return results;
  };
  Tensors results = buildLoop(b, count, states, step, /*hasCondition=*/true);
  return results.empty() ? results : Tensors(llvm::drop_begin(results));
}

static Tensors importScan(Node &n) {
  GraphBuilder &b = n.b;
  Tensors inputs = n.getInputs();
  int64_t scanned = n.getInt("num_scan_inputs");
  int64_t kept = inputs.size() - scanned, stacked = n.getNumOutputs() - kept;
  if (!b.require(n.getOpset() >= 9 && scanned > 0 && kept >= 0 && stacked >= 0,
                 "needs opset 9, an input to scan, and an output for each "
                 "state"))
    return {};
  auto getOptions = [&](StringRef name, int64_t count) {
    return n.has(name) ? n.getInts(name, count, INT32_MIN) : Extents(count, 0);
  };
  auto orient = [&](Tensor rows, bool isReversed) {
    return isReversed ? rows.apply<ReverseOp>(b.ints(0)) : rows;
  };
  for (auto [input, axis, isReversed] :
       llvm::zip(llvm::drop_begin(inputs, kept),
                 getOptions("scan_input_axes", scanned),
                 getOptions("scan_input_directions", scanned)))
    input = orient(input.moveAxis(axis, 0), isReversed);

  auto step = [&](Tensor index, ArrayRef<Tensor> states) {
    Tensors arguments(states);
    for (Tensor rows : llvm::drop_begin(inputs, kept))
      arguments.push_back(rows.gather(index, 0));
    return n.importGraph("body", arguments);
  };
  Tensors results = buildLoop(b, inputs[kept].dim(0),
                              ArrayRef(inputs).take_front(kept), step);
  if (b.hasFailed())
    return {};
  for (auto [result, axis, isReversed] :
       llvm::zip(llvm::drop_begin(results, kept),
                 getOptions("scan_output_axes", stacked),
                 getOptions("scan_output_directions", stacked)))
    result = orient(result, isReversed).moveAxis(0, axis);
  return results;
}

static constexpr Operator kControlOperators[] = {
    {"If", importIf},
    {"Loop", importLoop},
    {"Scan", importScan},
};

ArrayRef<Operator> onnx::getControlOperators() { return kControlOperators; }
