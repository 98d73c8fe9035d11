//===- EntryPoints.cpp - The C interface of a module ----------------------===//

#include "Lower/CoreCheck.h"
#include "PassDetail.h"

#include "qopt/Codegen/Conv/Passes.h"

#include "qopt/Codegen/Interface.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QOpt/Transforms/FixShapes.h"

#include "llvm/TargetParser/Triple.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_ADDENTRYPOINTSPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

/// Returns the loop that threads can share, if `function` consists of one.
static scf::ParallelOp findSharedLoop(func::FuncOp function) {
  if (function.isExternal() || function.getNumResults() != 0)
    return nullptr;
  scf::ParallelOp found;
  for (Operation &op : function.front().without_terminator()) {
    auto loop = dyn_cast<scf::ParallelOp>(op);
    if (loop && !found && loop.getNumLoops() == 1 &&
        loop.getNumResults() == 0 && isZeroInteger(loop.getLowerBound()[0]) &&
        isOneInteger(loop.getStep()[0]) &&
        getConstantIntValue(loop.getUpperBound()[0]))
      found = loop;
    else if (!isMemoryEffectFree(&op) && !isa<LLVM::LoadOp, LLVM::AllocaOp>(op))
      return nullptr;
  }
  return found;
}

namespace {
class EntryBuilder {
public:
  explicit EntryBuilder(ModuleOp module)
      : module(module), symbols(module),
        b(module.getLoc(), module.getContext()),
        pointer(b.getType<LLVM::LLVMPointerType>()) {}

  void addDispatchers();
  void convertInit(func::FuncOp function, StringRef name);
  void convertRun(func::FuncOp function, StringRef name);

private:
  func::FuncOp createFunction(const Twine &name, TypeRange arguments,
                              TypeRange results = {});
  func::FuncOp createDispatcher(func::FuncOp kernel, int64_t count);
  void dispatchSharedCalls(func::FuncOp caller);
  void splitIntoParts(func::FuncOp function);
  void roundToNearest(func::FuncOp function);
  void returnStatus(Value status = nullptr);

  /// Returns the address of the entry `index` of an array of `element`.
  Value getEntry(Value array, Type element, int32_t index) {
    return LLVM::GEPOp::create(b, pointer, element, array,
                               ArrayRef<LLVM::GEPArg>{index});
  }

  ModuleOp module;
  SymbolTable symbols;
  ImplicitLocOpBuilder b;
  Type pointer;
  DenseMap<StringRef, func::FuncOp> dispatchers;
};
} // namespace

/// Creates a function and moves the builder into it.
func::FuncOp EntryBuilder::createFunction(const Twine &name,
                                          TypeRange arguments,
                                          TypeRange results) {
  b.setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(b, name.str(),
                                       b.getFunctionType(arguments, results));
  b.setInsertionPointToStart(function.addEntryBlock());
  return function;
}

void EntryBuilder::returnStatus(Value status) {
  func::ReturnOp::create(b, status ? status
                                   : arith::ConstantIntOp::create(b, 0, 32));
}

/// Makes `function` round to nearest, and then restore its caller's mode. The
/// rescales in float rely on that, as does the quantizing of floats.
void EntryBuilder::roundToNearest(func::FuncOp function) {
  auto target = kernel::TargetAttr::lookup(module);
  if (!target)
    return;
  llvm::Triple triple = getTriple(target);
  bool isX86 = triple.isX86() && target.hasFeature("sse");
  if (!isX86 && !(triple.isAArch64() && target.hasFeature("fp-armv8")) &&
      !(triple.isRISCV() && target.hasFeature("f")))
    return;

  b.setInsertionPointToStart(&function.front());
  Type word = b.getI32Type();
  auto constant = [&](int32_t value) -> Value {
    return arith::ConstantIntOp::create(b, word, value);
  };
  auto call = [&](StringRef intrinsic, Value operand) {
    LLVM::CallIntrinsicOp::create(b, b.getStringAttr(intrinsic), operand);
  };
  // On x86, llvm.get.rounding would ask the x87 unit, whose mode may differ.
  Value slot, old, nearest;
  if (isX86) {
    constexpr int32_t kRoundingControl = 0x6000;
    slot = LLVM::AllocaOp::create(b, pointer, word, constant(1));
    call("llvm.x86.sse.stmxcsr", slot);
    old = LLVM::LoadOp::create(b, word, slot);
    nearest = arith::AndIOp::create(b, old, constant(~kRoundingControl));
  } else {
    old = LLVM::CallIntrinsicOp::create(
              b, word, b.getStringAttr("llvm.get.rounding"), ValueRange())
              .getResult(0);
    nearest =
        constant(llvm::to_underlying(llvm::RoundingMode::NearestTiesToEven));
  }

  // Unlike reading the mode, writing it may drain the pipeline.
  Value differs =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ne, old, nearest);
  for (Value mode : {nearest, old}) {
    b.setInsertionPointToStart(scf::IfOp::create(b, differs).thenBlock());
    if (isX86) {
      LLVM::StoreOp::create(b, mode, slot);
      call("llvm.x86.sse.ldmxcsr", slot);
    } else {
      call("llvm.set.rounding", mode);
    }
    b.setInsertionPoint(function.front().getTerminator());
  }
}

/// `kernel` ends in the arguments `begin` and `end`. The dispatcher has
/// `parallel_for` and `pool` in their place.
func::FuncOp EntryBuilder::createDispatcher(func::FuncOp kernel,
                                            int64_t count) {
  Type index = b.getIndexType(), slot = b.getI64Type();
  SmallVector<Type> types(kernel.getArgumentTypes().drop_back(2));
  auto getSlotType = [&](Type type) { return type.isIndex() ? slot : type; };

  func::FuncOp task =
      createFunction(kernel.getName() + ".task", {pointer, index, index});
  task.setPrivate();
  SmallVector<Value> operands;
  for (auto [position, type] : llvm::enumerate(types)) {
    Value value = LLVM::LoadOp::create(
        b, getSlotType(type), getEntry(task.getArgument(0), slot, position));
    operands.push_back(
        type.isIndex() ? arith::IndexCastOp::create(b, index, value) : value);
  }
  llvm::append_range(operands, task.getArguments().drop_front());
  func::CallOp::create(b, kernel, operands);
  func::ReturnOp::create(b);
  roundToNearest(task);

  types.append(2, pointer);
  func::FuncOp dispatcher =
      createFunction(kernel.getName() + ".dispatch", types);
  dispatcher.setPrivate();
  ValueRange arguments = dispatcher.getArguments().drop_back(2);
  Value parallelFor = dispatcher.getArgument(arguments.size());
  Value pool = dispatcher.getArguments().back();
  Value closure = LLVM::AllocaOp::create(
      b, pointer, slot, arith::ConstantIntOp::create(b, arguments.size(), 32));
  Value end = arith::ConstantIndexOp::create(b, count);
  Value isSerial = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, parallelFor,
                                        LLVM::ZeroOp::create(b, pointer));
  auto branch = scf::IfOp::create(b, isSerial, /*withElseRegion=*/true);
  func::ReturnOp::create(b);

  b.setInsertionPointToStart(branch.thenBlock());
  operands.assign(arguments.begin(), arguments.end());
  operands.append({arith::ConstantIndexOp::create(b, 0), end});
  func::CallOp::create(b, kernel, operands);

  b.setInsertionPointToStart(branch.elseBlock());
  for (auto [position, value] : llvm::enumerate(arguments))
    LLVM::StoreOp::create(b,
                          value.getType().isIndex()
                              ? arith::IndexCastOp::create(b, slot, value)
                              : value,
                          getEntry(closure, slot, position));
  Value taskValue =
      func::ConstantOp::create(b, task.getFunctionType(), task.getName());
  SmallVector<Value> request{pool, taskValue, closure, end};
  Type calleeType = b.getFunctionType(ValueRange(request).getTypes(), {});
  Value callee = UnrealizedConversionCastOp::create(b, calleeType, parallelFor)
                     .getResult(0);
  func::CallIndirectOp::create(b, callee, request);
  return dispatcher;
}

/// Gives `caller` the arguments `parallel_for` and `pool`, if it calls
/// functions whose range of work threads can share.
void EntryBuilder::dispatchSharedCalls(func::FuncOp caller) {
  caller.walk([&](func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    auto pieces =
        callee ? callee->getAttrOfType<IntegerAttr>(conv::kSharedRangeAttrName)
               : nullptr;
    if (!pieces)
      return;
    if (dispatchers.try_emplace(caller.getName(), caller).second)
      for (int added = 0; added < 2; ++added)
        (void)caller.insertArgument(caller.getNumArguments(), pointer, nullptr,
                                    caller.getLoc());
    if (!dispatchers.contains(callee.getName()))
      dispatchers[callee.getName()] = createDispatcher(callee, pieces.getInt());
    call.setCallee(dispatchers[callee.getName()].getName());
    call->setOperands(call.getNumOperands() - 2, 2,
                      caller.getArguments().take_back(2));
  });
}

/// Lets each kernel that the entry points call, and that consists of a parallel
/// loop, run any range of its iterations.
void EntryBuilder::addDispatchers() {
  DenseSet<StringRef> calledByKernels;
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPrivate() || function->hasAttr(kInitAttrName))
      function.walk(
          [&](func::CallOp call) { calledByKernels.insert(call.getCallee()); });

  for (func::FuncOp kernel : functions) {
    if (kernel.isPrivate() && !kernel->hasAttr(kInitAttrName) &&
        !calledByKernels.contains(kernel.getName()))
      dispatchSharedCalls(kernel);
    scf::ParallelOp loop = findSharedLoop(kernel);
    if (!loop || kernel.isPublic() ||
        calledByKernels.contains(kernel.getName()))
      continue;
    int64_t count = *getConstantIntValue(loop.getUpperBound()[0]);
    for (MutableOperandRange bound :
         {loop.getLowerBoundMutable(), loop.getUpperBoundMutable()}) {
      (void)kernel.insertArgument(kernel.getNumArguments(), b.getIndexType(),
                                  nullptr, kernel.getLoc());
      bound.assign(kernel.getArguments().back());
    }
    dispatchers[kernel.getName()] = createDispatcher(kernel, count);
  }
}

void EntryBuilder::convertInit(func::FuncOp function, StringRef name) {
  function.setPrivate();
  function.setName("reset.state");
  func::FuncOp entry = createFunction(name, pointer, b.getI32Type());
  Value isUsable = checkCore(b, entry, kernel::TargetAttr::lookup(module));
  if (!isUsable) {
    func::CallOp::create(b, function, entry.getArguments());
    return returnStatus();
  }
  auto branch = scf::IfOp::create(b, isUsable);
  returnStatus(arith::SelectOp::create(b, isUsable,
                                       arith::ConstantIntOp::create(b, 0, 32),
                                       arith::ConstantIntOp::create(b, 1, 32)));
  b.setInsertionPointToStart(branch.thenBlock());
  func::CallOp::create(b, function, entry.getArguments());
}

/// Moves the steps of a long function into parts of their own. In one block
/// they would take LLVM more than linear time.
void EntryBuilder::splitIntoParts(func::FuncOp function) {
  constexpr size_t kStepsPerPart = 256;
  Block &body = function.front();
  SmallVector<Operation *> lastOps;
  Operation *lastUser = &body.front();
  size_t steps = 0;
  for (Operation &op : body.without_terminator()) {
    if (matchPattern(&op, m_Constant()))
      continue;
    for (Operation *user : op.getUsers())
      if (user = body.findAncestorOpInBlock(*user);
          lastUser->isBeforeInBlock(user))
        lastUser = user;
    steps += !isMemoryEffectFree(&op);
    if (steps >= kStepsPerPart && !op.isBeforeInBlock(lastUser)) {
      lastOps.push_back(&op);
      steps = 0;
    }
  }

  Block::iterator first = body.begin();
  for (auto [index, last] : llvm::enumerate(lastOps)) {
    func::FuncOp part =
        createFunction(function.getName() + ".part" + Twine(index),
                       function.getArgumentTypes());
    part.setPrivate();
    Operation *terminator = func::ReturnOp::create(b);
    Block::iterator end = std::next(last->getIterator());
    for (Operation &op :
         llvm::make_early_inc_range(llvm::make_range(first, end)))
      if (!matchPattern(&op, m_Constant()))
        op.moveBefore(terminator);

    IRMapping inner;
    inner.map(function.getArguments(), part.getArguments());
    b.setInsertionPointToStart(&part.front());
    part.walk([&](Operation *op) {
      for (OpOperand &use : op->getOpOperands()) {
        if (use.get().getParentBlock() != &body)
          continue;
        if (!inner.contains(use.get()))
          b.clone(*use.get().getDefiningOp(), inner);
        use.set(inner.lookup(use.get()));
      }
    });
    b.setInsertionPoint(&body, first = end);
    func::CallOp::create(b, part, function.getArguments());
  }
}

void EntryBuilder::convertRun(func::FuncOp function, StringRef name) {
  func::FuncOp parallel = createFunction(
      name + "_parallel", SmallVector<Type>(5, pointer), b.getI32Type());
  function.front().getTerminator()->erase();
  parallel.front().getOperations().splice(parallel.front().end(),
                                          function.front().getOperations());
  b.setInsertionPointToEnd(&parallel.front());
  returnStatus();

  // An address is loaded at each use, as there may be thousands of them.
  function.getArguments().back().replaceAllUsesWith(parallel.getArgument(2));
  int32_t counts[2] = {0, 0};
  for (BlockArgument argument : function.getArguments().drop_back()) {
    bool isOutput =
        !!function.getArgAttr(argument.getArgNumber(), kOutputAttrName);
    int32_t index = counts[isOutput]++;
    for (OpOperand &use : llvm::make_early_inc_range(argument.getUses())) {
      b.setInsertionPoint(use.getOwner());
      use.set(LLVM::LoadOp::create(
          b, pointer,
          getEntry(parallel.getArgument(isOutput), pointer, index)));
    }
  }
  function.erase();

  parallel.walk([&](func::CallOp call) {
    if (func::FuncOp dispatcher = dispatchers.lookup(call.getCallee())) {
      call.setCallee(dispatcher.getName());
      call.getOperandsMutable().append(parallel.getArguments().take_back(2));
    }
  });

  splitIntoParts(parallel);
  roundToNearest(parallel);

  func::FuncOp serial =
      createFunction(name, SmallVector<Type>(3, pointer), b.getI32Type());
  SmallVector<Value> operands(serial.getArguments());
  operands.append(2, LLVM::ZeroOp::create(b, pointer));
  returnStatus(func::CallOp::create(b, parallel, operands).getResult(0));
}

namespace {
struct AddEntryPointsPass
    : qopt::impl::AddEntryPointsPassBase<AddEntryPointsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    ModelInterface model;
    model.prefix = prefix;
    func::FuncOp init;
    SmallVector<func::FuncOp> functions;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function->hasAttr(kInitAttrName)) {
        init = function;
      } else if (function.isPublic()) {
        functions.push_back(function);
        model.signatures.emplace_back().name = getSignatureName(function);
      }
    }
    if (!init) {
      module.emitError("needs its arena planned before it gets entry points");
      return signalPassFailure();
    }

    EntryBuilder builder(module);
    builder.addDispatchers();
    builder.convertInit(init, prefix + "_init");
    for (auto [function, name] :
         llvm::zip_equal(functions, model.getEntryNames()))
      builder.convertRun(function, name);

    auto target = kernel::TargetAttr::lookup(module);
    if (!target || getTriple(target).isOSBinFormatELF())
      for (auto global : module.getOps<LLVM::GlobalOp>())
        global.setSection(".rodata." + prefix);
  }
};
} // namespace
