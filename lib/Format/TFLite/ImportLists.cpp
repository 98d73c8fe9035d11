//===- ImportLists.cpp - TensorFlow's tensor lists as tensors -------------===//

// Keras keeps the steps of a recurrent layer in a list. All its elements have
// one shape, so it is a tensor with a further axis in front.

#include "Import.h"

#include "qopt/Dialect/QOpt/IR/ShapedBuilder.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

static Value setItem(ShapedBuilder &shaped, Value list, Value index,
                     Value item) {
  SmallVector<Value, 2> start{shaped.reshape(index, 1)};
  if (size_t rank = getShape(item).size())
    start.push_back(shaped.ints(Extents(rank)));
  return shaped.apply<DynamicUpdateSliceOp>(
      list, shaped.apply<ExpandDimsOp>(item, shaped.scalar(0)),
      shaped.concatenate(start, 0));
}

LogicalResult GraphImporter::importListOperator(StringRef name,
                                                ArrayRef<Value> operands) {
  ShapedBuilder shaped(builder, loc);
  auto is = [&](StringRef action, size_t count) {
    return name == action && operands.size() >= count &&
           !llvm::is_contained(operands, Value());
  };
  if (is("FromTensor", 1) || is("Stack", 1))
    return define(Slot(operands[0]));
  if (is("GetItem", 2))
    return defineOne(
        shaped.finish(shaped.apply<GatherOp>(operands[0], operands[1])));
  if (is("SetItem", 3))
    return defineOne(
        shaped.finish(setItem(shaped, operands[0], operands[1], operands[2])));
  if (!is("Reserve", 2))
    return emitError(loc) << "the operator FlexTensorList" << name
                          << " is not supported";

  std::optional<Extents> shape = getConstantInts(operands[0]);
  std::optional<Extents> length = getConstantInts(operands[1]);
  if (!shape || getShape(operands[0]).size() != 1 || !length ||
      length->size() != 1 || length->front() < 1 ||
      llvm::count_if(*shape, [](int64_t extent) { return extent < 1; }) > 1)
    return emitError(loc) << "a tensor list needs a fixed length, and elements "
                             "of which only the batch is unknown; convert the "
                             "model with a fixed number of steps";
  shape->insert(shape->begin(), length->front());
  Extents assumed = llvm::map_to_vector<6>(
      *shape, [](int64_t extent) { return std::max<int64_t>(extent, 1); });
  Value list =
      shaped.make<FillOp>(RankedTensorType::get({}, builder.getF32Type()),
                          shaped.ints(assumed), shaped.real(0));
  if (assumed != *shape)
    model->openLists[list] = *shape;
  return defineOne(shaped.finish(list));
}

void GraphImporter::closeLists(MutableArrayRef<Slot> inputs) {
  auto *state = llvm::find_if(inputs, [](Slot slot) {
    auto value = dyn_cast_if_present<Value>(slot);
    return value && getTensorType(value).getNumDynamicDims() == 1;
  });
  if (state == inputs.end())
    return;
  Value batched = cast<Value>(*state);
  int64_t axis = llvm::find(getShape(batched), ShapedType::kDynamic) -
                 getShape(batched).begin();
  ShapedBuilder shaped(builder, loc);
  for (Slot &slot : inputs) {
    auto list = dyn_cast_if_present<Value>(slot);
    Extents shape = model->openLists.lookup(list);
    if (shape.empty())
      continue;
    SmallVector<Value> extents;
    for (int64_t &extent : shape) {
      if (extent > 0) {
        extents.push_back(shaped.ints(extent));
        continue;
      }
      extent = ShapedType::kDynamic;
      Value all = shaped.make<ShapeOp>(
          RankedTensorType::get({}, builder.getI32Type()), batched);
      extents.push_back(shaped.slice(all, 0, {axis, 1, 1}));
    }
    slot =
        Value(FillOp::create(builder, loc, getTensorType(list).clone(shape),
                             shaped.concatenate(extents, 0), shaped.real(0)));
  }
}
