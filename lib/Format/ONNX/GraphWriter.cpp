//===- GraphWriter.cpp - Write qopt ops as ONNX nodes ---------------------===//

#include "GraphWriter.h"

#include "qopt/Quantizer/Annotations.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

//===----------------------------------------------------------------------===//
// Nodes
//===----------------------------------------------------------------------===//

Name GraphWriter::claim(const Twine &wish) {
  Name stem = wish.str(), name = stem;
  while (claimed[name]++)
    name = stem + "_" + llvm::utostr(claimed[stem]++);
  return name;
}

static void setOption(AttributeProto &attribute, const Option &option) {
  attribute.set_name(option.name.str());
  std::visit(llvm::makeVisitor(
                 [&](int64_t value) {
                   attribute.set_type(AttributeProto::INT);
                   attribute.set_i(value);
                 },
                 [&](float value) {
                   attribute.set_type(AttributeProto::FLOAT);
                   attribute.set_f(value);
                 },
                 [&](StringRef value) {
                   attribute.set_type(AttributeProto::STRING);
                   attribute.set_s(value.str());
                 },
                 [&](const Extents &values) {
                   attribute.set_type(AttributeProto::INTS);
                   attribute.mutable_ints()->Add(values.begin(), values.end());
                 },
                 [&](GraphProto *value) {
                   attribute.set_type(AttributeProto::GRAPH);
                   attribute.mutable_g()->Swap(value);
                 }),
             option.value);
}

Names GraphWriter::addSeveral(StringRef type, ArrayRef<Name> inputs,
                              size_t outputs, ArrayRef<Option> options) {
  NodeProto &node = *graph->add_node();
  node.set_op_type(type.str());
  for (const Name &input : inputs)
    node.add_input(input);
  for (const Option &option : options)
    setOption(*node.add_attribute(), option);
  StringRef stem = current && current->getNumResults()
                       ? getTensorName(current->getResult(0))
                       : "";
  Names results;
  while (results.size() < outputs)
    node.add_output(
        results.emplace_back(claim(stem + (stem.empty() ? "" : "/") + type)));
  return results;
}

Name GraphWriter::refuse(const Twine &detail) {
  auto custom = dyn_cast<CustomOp>(current);
  unsupported.insert(
      ((custom ? custom.getCode() : current->getName().stripDialect()) + detail)
          .str());
  return {};
}

void onnx::describeValue(ValueInfoProto &info, StringRef name, Type type) {
  auto tensor = cast<RankedTensorType>(type);
  info.set_name(name.str());
  TypeProto::Tensor &proto = *info.mutable_type()->mutable_tensor_type();
  proto.set_elem_type(DataType::find(getStorageType(tensor.getElementType())));
  TensorShapeProto &shape = *proto.mutable_shape();
  for (int64_t extent : tensor.getShape())
    if (auto *dim = shape.add_dim(); ShapedType::isStatic(extent))
      dim->set_dim_value(extent);
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

Name GraphWriter::constant(DenseElementsAttr elements, StringRef wish) {
  // A long splat takes no room in the IR, and should take none in the file.
  if (elements.isSplat() && elements.size() > 1 << 16)
    return add("Expand", {constant(elements.resizeSplat(
                              elements.getType().clone(ArrayRef<int64_t>()))),
                          longs(elements.getType().getShape())});
  Name &name = constants[elements];
  if (name.empty()) {
    TensorProto &tensor = *root.add_initializer();
    tensor.set_name(name = claim(wish.empty() ? "constant" : wish));
    writeTensor(elements, tensor);
  }
  return name;
}

Name GraphWriter::real(float value) {
  return constant(getVector<float>(Float32Type::get(current->getContext()),
                                   value, /*isScalar=*/true));
}

Name GraphWriter::longs(ArrayRef<int64_t> values) {
  return constant(
      getVector(IntegerType::get(current->getContext(), 64), values));
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Name GraphWriter::read(Value value) {
  // Each reader has a DequantizeLinear of its own, which can fuse into it.
  return isQuantized(value) ? dequantize(readStored(value), value)
                            : readStored(value);
}

Names GraphWriter::read(ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value each) { return read(each); });
}

Name GraphWriter::readLongs(Value value) {
  if (getTensorType(value).getElementType().isInteger(64))
    return read(value);
  if (DenseElementsAttr elements = getConstant(value))
    return constant(elements.mapValues(
        IntegerType::get(value.getContext(), 64),
        [](const APInt &element) { return element.sext(64); }));
  return add("Cast", read(value), {{"to", int64_t(TensorProto::INT64)}});
}

Name GraphWriter::readLongList(Value value) {
  if (std::optional<Extents> known = getConstantInts(value))
    return longs(*known);
  return getShape(value).size() == 1
             ? readLongs(value)
             : add("Reshape", {readLongs(value), longs(-1)});
}

Name GraphWriter::convert(const Name &x, Value result) {
  Type type = getStorageType(getTensorType(result).getElementType());
  return add("Cast", x, {{"to", int64_t(DataType::find(type))}});
}

Name GraphWriter::fromLongs(const Name &x, Value result) {
  return getTensorType(result).getElementType().isInteger(64)
             ? x
             : convert(x, result);
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

Name GraphWriter::activate(Name x, FusedKind kind) {
  if (kind == FusedKind::None)
    return x;
  if (kind == FusedKind::Relu || kind == FusedKind::Tanh)
    return add(kind == FusedKind::Relu ? "Relu" : "Tanh", x);
  Interval bounds = getBounds(kind);
  return add("Clip", {x, real(bounds.min), real(bounds.max)});
}

Name GraphWriter::activate(Name x, Operation *op) {
  FusedKind kind =
      layers.contains(op) ? layers.at(op).activation : getFusedKindOf(op);
  // QuantizeLinear clamps, and a node before it would hinder the fusion.
  if (QType type = getQType(op->getResult(0));
      type && kind != FusedKind::Tanh && !isStoredAsFloat(op->getResult(0))) {
    Interval bounds = getBounds(kind), covered = getCoveredRange(type);
    double slack = type.getScale() / 2;
    if (covered.min > bounds.min - slack && covered.max < bounds.max + slack)
      return x;
  }
  return activate(x, kind);
}

Names GraphWriter::write(Block &block, ArrayRef<Name> arguments) {
  for (auto [argument, name] : llvm::zip_equal(block.getArguments(), arguments))
    bind(argument, name);
  llvm::SaveAndRestore outer(current);
  for (Operation &op : block.without_terminator()) {
    current = &op;
    if (isa<ConstantOp>(op))
      continue;
    for (auto [result, x] :
         llvm::zip(op.getResults(), writeOperator(*this, &op))) {
      Name real = activate(x, &op);
      bind(result, isQuantized(result) ? quantize(real, result) : real);
    }
  }
  current = &block.back();
  return llvm::map_to_vector<4>(current->getOperands(),
                                [&](Value each) { return readStored(each); });
}

void GraphWriter::writeInto(GraphProto &inner, function_ref<void()> body) {
  inner.set_name(claim("graph"));
  llvm::SaveAndRestore outer(graph, &inner);
  body();
}
