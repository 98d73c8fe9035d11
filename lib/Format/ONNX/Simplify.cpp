//===- Simplify.cpp - Rewrites of a graph in ONNX's own form --------------===//

#include "Simplify.h"

#include "GraphImporter.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

/// ONNX Runtime's dynamic quantizer writes a product as
///
///   codes, scale, zero = DynamicQuantizeLinear(x)
///   Mul(Cast(MatMulInteger(codes, w, zero, wZero)), Mul(scale, wScale))
///
/// and its optimizer makes that a DynamicQuantizeMatMul, as this does.
static void fuseDynamicProducts(GraphProto &graph) {
  llvm::StringMap<const NodeProto *> producers;
  auto getProducer = [&](const NodeProto *node, int input, StringRef name,
                         int output = 0) -> const NodeProto * {
    if (!node || input >= node->input_size())
      return nullptr;
    const NodeProto *producer = producers.lookup(node->input(input));
    return producer && getOperatorName(*producer) == name &&
                   output < producer->output_size() &&
                   producer->output(output) == node->input(input)
               ? producer
               : nullptr;
  };
  auto isCastToFloat = [](const NodeProto &cast) {
    return llvm::any_of(cast.attribute(), [](const AttributeProto &attribute) {
      return attribute.name() == "to" && attribute.i() == TensorProto::FLOAT;
    });
  };
  constexpr StringLiteral kMeasure = "DynamicQuantizeLinear";

  for (NodeProto &node : *graph.mutable_node()) {
    const NodeProto *cast = getProducer(&node, 0, "Cast");
    const NodeProto *product = getProducer(cast, 0, "MatMulInteger");
    const NodeProto *measure = getProducer(product, 0, kMeasure);
    const NodeProto *scales = getProducer(&node, 1, "Mul");
    if (getOperatorName(node) == "Mul" && measure && isCastToFloat(*cast) &&
        getProducer(product, 2, kMeasure, /*output=*/2) == measure &&
        getProducer(scales, 0, kMeasure, /*output=*/1) == measure &&
        measure->input_size() == 1 && scales->input_size() == 2) {
      node.set_domain("com.microsoft");
      node.set_op_type("DynamicQuantizeMatMul");
      node.clear_input();
      node.add_input(measure->input(0));
      node.add_input(product->input(1));
      node.add_input(scales->input(1));
      node.add_input(product->input_size() > 3 ? product->input(3) : "");
    }
    for (const std::string &output : node.output())
      if (!output.empty())
        producers[output] = &node;
  }
}

template <typename T, typename Predicate>
static void eraseIf(google::protobuf::RepeatedPtrField<T> &field,
                    Predicate predicate) {
  int kept = 0;
  for (int i = 0; i < field.size(); ++i)
    if (!predicate(field[i]))
      field.SwapElements(kept++, i);
  field.DeleteSubrange(kept, field.size() - kept);
}

/// Prunes `graph`, and adds the names that it reads to `live`.
static void prune(GraphProto &graph, llvm::StringSet<> &live) {
  for (const ValueInfoProto &output : graph.output())
    live.insert(output.name());
  DenseSet<const NodeProto *> kept;
  for (NodeProto &node : llvm::reverse(*graph.mutable_node())) {
    if (llvm::none_of(node.output(), [&](const std::string &name) {
          return !name.empty() && live.contains(name);
        }))
      continue;
    kept.insert(&node);
    live.insert_range(node.input());
    for (AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        prune(*attribute.mutable_g(), live);
  }
  eraseIf(*graph.mutable_node(),
          [&](const NodeProto &node) { return !kept.contains(&node); });
  eraseIf(*graph.mutable_initializer(), [&](const TensorProto &tensor) {
    return !live.contains(tensor.name());
  });
}

void onnx::pruneGraph(GraphProto &graph) {
  llvm::StringSet<> live;
  prune(graph, live);
}

void onnx::prepareForImport(GraphProto &graph) {
  // Old files list each initializer among the inputs, as its default value.
  llvm::StringSet<> initialized, live;
  for (const TensorProto &tensor : graph.initializer())
    initialized.insert(tensor.name());
  eraseIf(*graph.mutable_input(), [&](const ValueInfoProto &input) {
    return initialized.contains(input.name());
  });
  fuseDynamicProducts(graph);
  prune(graph, live);
  for (NodeProto &node : *graph.mutable_node())
    for (std::string &output : *node.mutable_output())
      if (!live.contains(output))
        output.clear();
}
