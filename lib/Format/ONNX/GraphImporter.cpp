//===- GraphImporter.cpp - Import graphs and functions --------------------===//

#include "GraphImporter.h"

#include "Formulas.h"

#include "qopt/Support/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

static StringRef normalizeDomain(StringRef domain) {
  return domain == "ai.onnx" ? "" : domain;
}

static std::string qualify(StringRef domain, StringRef name) {
  domain = normalizeDomain(domain);
  return (domain + (domain.empty() ? "" : ".") + name).str();
}

int64_t onnx::getVersion(const Opsets &opsets, StringRef domain) {
  for (const OperatorSetIdProto &opset : opsets)
    if (normalizeDomain(opset.domain()) == normalizeDomain(domain))
      return opset.version();
  return 0;
}

std::string onnx::getOperatorName(const NodeProto &node) {
  return qualify(node.domain(), node.op_type());
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

/// Returns the fields of `message` that ONNX added after release 1.12, whether
/// or not the schema of this build has them.
template <typename Additions, typename Message>
static Additions readAdditions(const Message &message) {
  Additions additions;
  if constexpr (requires { message.overload(); })
    additions.ParseFromString(message.SerializeAsString());
  else
    additions.ParseFromString(message.unknown_fields());
  return additions;
}

GraphImporter::GraphImporter(MLIRContext *context, const ModelProto &model,
                             int64_t fileBytes, StringRef path)
    : b(context), model(model), fileBytes(fileBytes), reader(context, path) {
  b.byteLimit = getExpansionLimit(fileBytes);
  for (const FunctionProto &proto : model.functions()) {
    Function function{&proto, readAdditions<FunctionAdditions>(proto)};
    std::string key = qualify(proto.domain(), proto.name()) + ":" +
                      function.additions.overload();
    functions[key] = std::move(function);
  }
}

const GraphImporter::Function *
GraphImporter::findFunction(const NodeProto &node) const {
  if (functions.empty())
    return nullptr;
  auto found = functions.find(getOperatorName(node) + ":" +
                              readAdditions<NodeAdditions>(node).overload());
  return found == functions.end() ? nullptr : &found->second;
}

Tensors GraphImporter::importCall(const Function &function, Node &call,
                                  int64_t opset) {
  const FunctionProto &proto = *function.proto;
  Attributes arguments = call.takeAttributes();
  for (const AttributeProto &fallback : function.additions.attribute_proto())
    arguments.try_emplace(fallback.name(), &fallback);
  int64_t own = getVersion(proto.opset_import());
  Scope scope{*this, /*parent=*/nullptr, own ? own : opset, &arguments};
  for (auto [index, name] : llvm::enumerate(proto.input()))
    scope.tensors[name] = call.find(index);
  importNodes(proto.node(), scope);
  return llvm::map_to_vector<4>(
      proto.output(), [&](StringRef name) { return lookUp(scope, name); });
}

std::set<std::string> GraphImporter::listUnsupported() const {
  std::set<std::string> unsupported;
  DenseSet<const Function *> seen;
  SmallVector<std::pair<const Nodes *, const Opsets *>> pending{
      {&model.graph().node(), &model.opset_import()}};
  while (!pending.empty()) {
    auto [nodes, opsets] = pending.pop_back_val();
    for (const NodeProto &node : *nodes) {
      for (const AttributeProto &attribute : node.attribute())
        pending.emplace_back(&attribute.g().node(), opsets);
      if (const Function *function = findFunction(node)) {
        if (seen.insert(function).second)
          pending.emplace_back(&function->proto->node(),
                               &function->proto->opset_import());
      } else if (std::string name = getOperatorName(node);
                 !findOperator(name)) {
        unsupported.insert(name + " (opset " +
                           llvm::itostr(getVersion(*opsets, node.domain())) +
                           ")");
      }
    }
  }
  return unsupported;
}

//===----------------------------------------------------------------------===//
// Names
//===----------------------------------------------------------------------===//

void GraphImporter::name(Value value, const Twine &wish) {
  if (isa<BlockArgument>(value) || !getTensorName(value).empty())
    return;
  std::string stem = wish.str(), name = stem;
  while (names[name]++)
    name = stem + "_" + llvm::utostr(names[stem]++);
  setTensorName(value, name);
}

/// Names the tensors of the ops after `previous`, which `node` became.
void GraphImporter::nameResults(const NodeProto &node, ArrayRef<Tensor> results,
                                Operation *previous) {
  Block *block = b.getInsertionBlock();
  auto added = llvm::make_range(previous ? std::next(previous->getIterator())
                                         : block->begin(),
                                block->end());
  DenseSet<Operation *> isAdded(llvm::from_range,
                                llvm::make_pointer_range(added));
  for (auto [output, result] : llvm::zip(node.output(), results)) {
    if (output.empty() || !result)
      continue;
    // The name goes to a layer, not to the change of layout after it.
    Value value = result;
    while (
        isa_and_present<ReshapeOp, TransposeOp>(value.getDefiningOp()) &&
        isAdded.contains(value.getDefiningOp()) &&
        isAdded.contains(value.getDefiningOp()->getOperand(0).getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    name(value, output);
  }
  for (Operation &op : added)
    for (Value value : op.getResults())
      if (Tensor(b, value).isFloat() && !getConstant(value))
        name(value, cast<NameLoc>(b.loc).getName().getValue() + "/" +
                        op.getName().stripDialect());
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

Tensor GraphImporter::importTensor(const TensorProto &tensor) {
  llvm::Expected<DenseElementsAttr> elements = reader.read(tensor);
  if (!elements)
    return b.fail("cannot be read: " + toString(elements.takeError()));
  b.byteLimit = getExpansionLimit(fileBytes + reader.getExternalBytes());
  Tensor constant = b.constant(*elements);
  const DataType &type = DataType::get(tensor.data_type());
  if (!type.getComputed(b.getContext()))
    b.narrowTypes[constant] = &type;
  return constant;
}

void GraphImporter::importNodes(const Nodes &nodes, Scope &scope) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  b.require(depth <= kMaxNesting + 1,
            "nests graphs and functions past the limit of " +
                Twine(kMaxNesting));
  llvm::SaveAndRestore outerLoc(b.loc);
  llvm::SaveAndRestore outerSubject(b.subject);
  for (const NodeProto &proto : nodes) {
    if (!b.charge(/*ops=*/1, sizeof(Tensor) *
                                 (proto.input_size() + proto.attribute_size())))
      return;
    b.subject = getOperatorName(proto);
    b.loc = NameLoc::get(b.getStringAttr(
        proto.output().empty() || proto.output(0).empty() ? b.subject
                                                          : proto.output(0)));
    Block *block = b.getInsertionBlock();
    Operation *previous = block->empty() ? nullptr : &block->back();

    Node node(proto, scope);
    const Function *function = findFunction(proto);
    Tensors results = function ? importCall(*function, node, scope.opset)
                               : importOnCodes(*findOperator(b.subject), node);
    node.checkAllUsed();
    for (auto [index, output] : llvm::enumerate(proto.output()))
      if (!output.empty() && !scope.sequences.contains(output) &&
          b.require(index < results.size() && results[index],
                    "has output " + Twine(index) + ", which is not supported"))
        scope.tensors[output] = results[index];
    if (!b.hasFailed())
      nameResults(proto, results, previous);
  }
}

Tensors GraphImporter::importGraph(const GraphProto &graph, Scope &scope) {
  b.require(graph.sparse_initializer().empty(),
            "has sparse initializers, which are not supported");
  for (const TensorProto &tensor : graph.initializer()) {
    if (!b.charge(/*ops=*/1))
      return {};
    llvm::SaveAndRestore<Location> loc(
        b.loc, NameLoc::get(b.getStringAttr(tensor.name())));
    llvm::SaveAndRestore<std::string> subject(b.subject, "the initializer");
    name(scope.tensors[tensor.name()] = importTensor(tensor), tensor.name());
  }
  importNodes(graph.node(), scope);
  return llvm::map_to_vector<4>(graph.output(), [&](const auto &output) {
    Tensor value = lookUp(scope, output.name());
    return value ? value : b.fail("returns an input that is left out");
  });
}
