//===- ImportModel.cpp - From a file to a module --------------------------===//

#include "Archive.h"
#include "Import.h"

#include "qopt/Dialect/QOpt/Transforms/FixShapes.h"

#include "mlir/IR/Verifier.h"

#include <set>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

/// Reports every builtin that has no op, all at once.
static LogicalResult checkOperators(const ModelReader &reader, Location loc) {
  const schema::Model &model = reader.getModel();
  std::set<std::string> unsupported;
  for (const schema::SubGraph *graph : elements(model.subgraphs()))
    for (const schema::Operator *op : elements(graph->operators())) {
      if (op->opcode_index() >= count(model.operator_codes()))
        return emitError(loc)
               << "the file has no operator code " << op->opcode_index();
      int32_t code =
          reader.getCode(*model.operator_codes()->Get(op->opcode_index()));
      if (!findBuiltin(code))
        unsupported.insert(describeCode(code));
    }
  if (unsupported.empty())
    return success();
  return emitError(loc) << "the model has unsupported operators: "
                        << llvm::join(unsupported, ", ");
}

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

using TensorMaps = flatbuffers::Vector<flatbuffers::Offset<schema::TensorMap>>;

/// Returns the attributes of the arguments or results that are the tensors
/// `indices` of `graph`, which `aliases` may give other names.
static SmallVector<DictionaryAttr>
describePorts(Builder &builder, const schema::SubGraph &graph,
              const flatbuffers::Vector<int32_t> *indices,
              const TensorMaps *aliases, bool areInputs) {
  // A tensor that is an output twice has two aliases.
  DenseMap<int64_t, SmallVector<StringRef, 1>> aliasesOf;
  for (int64_t i = count(aliases); i--;)
    aliasesOf[aliases->Get(i)->tensor_index()].push_back(
        text(aliases->Get(i)->name()));

  SmallVector<DictionaryAttr> ports;
  for (int32_t index : elements(indices)) {
    const schema::Tensor &tensor = *graph.tensors()->Get(index);
    NamedAttrList port;
    port.set(kNameAttr, builder.getStringAttr(text(tensor.name())));
    if (SmallVector<StringRef, 1> &names = aliasesOf[index]; !names.empty())
      port.set(kSignatureNameAttr, builder.getStringAttr(names.pop_back_val()));
    // Converters store 1 for a dynamic extent unless they know a better value.
    for (auto [stored, declared] : llvm::zip(
             elements(tensor.shape()), elements(tensor.shape_signature())))
      if (areInputs && declared < 0 && stored > 1)
        port.set(kStoredShapeAttr,
                 builder.getDenseI64ArrayAttr(
                     llvm::to_vector_of<int64_t>(elements(tensor.shape()))));
    ports.push_back(port.getDictionary(builder.getContext()));
  }
  return ports;
}

static LogicalResult importEntryPoint(ModelImporter &importer, StringRef name,
                                      const schema::SignatureDef *signature) {
  int64_t index = signature ? signature->subgraph_index() : 0;
  FailureOr<func::FuncOp> function =
      importer.importFunction(index, name.empty() ? "signature" : name);
  if (failed(function))
    return failure();
  Builder builder(*function);
  const schema::SubGraph &graph =
      *importer.reader.getModel().subgraphs()->Get(index);
  function->setAllArgAttrs(describePorts(
      builder, graph, graph.inputs(), signature ? signature->inputs() : nullptr,
      /*areInputs=*/true));
  function->setAllResultAttrs(
      describePorts(builder, graph, graph.outputs(),
                    signature ? signature->outputs() : nullptr,
                    /*areInputs=*/false));
  for (auto [input, argument] :
       llvm::zip(elements(graph.inputs()), function->getArguments()))
    importRange(importer.reader, *graph.tensors()->Get(input), argument);
  if (graph.name())
    (*function)->setAttr(kNameAttr, builder.getStringAttr(text(graph.name())));
  if (signature)
    (*function)->setAttr(kSignatureAttr, builder.getStringAttr(
                                             text(signature->signature_key())));
  return success();
}

static LogicalResult importEntryPoints(ModelImporter &importer) {
  auto signatures = elements(importer.reader.getModel().signature_defs());
  const schema::SignatureDef *main = nullptr;
  for (const schema::SignatureDef *signature : signatures)
    if (!main && signature->subgraph_index() == 0)
      main = signature;
  if (failed(importEntryPoint(importer, "main", main)))
    return failure();
  for (const schema::SignatureDef *signature : signatures)
    if (signature != main &&
        failed(importEntryPoint(importer, text(signature->signature_key()),
                                signature)))
      return failure();
  return success();
}

/// Files often lack the shapes that a custom op gives, so it is the likely
/// cause of whatever goes wrong after it.
static LogicalResult importNamingUnknownOps(ModelImporter &importer) {
  MLIRContext *context = importer.symbols.getOp()->getContext();
  std::string problem;
  {
    ScopedDiagnosticHandler keep(context, [&](Diagnostic &diagnostic) {
      if (importer.unknown.empty() ||
          diagnostic.getSeverity() != DiagnosticSeverity::Error)
        return failure();
      problem = diagnostic.str();
      return success();
    });
    if (succeeded(importEntryPoints(importer)))
      return success();
  }
  if (problem.empty())
    return failure();
  return emitError(UnknownLoc::get(context))
         << "the model has custom ops of unknown meaning ("
         << llvm::join(importer.unknown, ", ")
         << "), and after those: " << problem;
}

/// Puts `serving_default` ahead of `first`, the function of subgraph 0.
static void promoteDefaultSignature(func::FuncOp first) {
  for (auto function : first->getBlock()->getOps<func::FuncOp>()) {
    auto key = function->getAttrOfType<StringAttr>(kSignatureAttr);
    if (!key || key != "serving_default")
      continue;
    if (function != first) {
      first->setAttr(kFirstSubgraphAttr, UnitAttr::get(first.getContext()));
      function->moveBefore(first);
    }
    return;
  }
}

//===----------------------------------------------------------------------===//
// Metadata
//===----------------------------------------------------------------------===//

/// Metadata on the numbers or the versions of operators and tensors, which
/// export changes.
static constexpr StringLiteral kNumberedMetadata[] = {
    "min_runtime_version", "ONE_execution_plan_table",
    "ONE_op_table",        "OfflineMemoryAllocation",
    "debug_metadata",      "model_control_dependencies"};

static LogicalResult importMetadata(ModelReader &reader, ModuleOp module) {
  Builder builder(module);
  SmallVector<Attribute> entries;
  auto add = [&](std::optional<StringRef> name, uint32_t buffer) {
    FailureOr<StringRef> data = reader.getBuffer(module.getLoc(), buffer);
    if (failed(data) ||
        failed(reader.reserve(module.getLoc(), 64 + data->size())))
      return failure();
    NamedAttrList entry;
    entry.set("data", builder.getStringAttr(*data));
    if (name)
      entry.set("name", builder.getStringAttr(*name));
    entries.push_back(entry.getDictionary(module.getContext()));
    return success();
  };

  const schema::Model &model = reader.getModel();
  for (const schema::Metadata *entry : elements(model.metadata())) {
    StringRef name = text(entry->name());
    if (name == "COMPRESSION_METADATA")
      return emitError(module.getLoc())
             << "the model's weights are compressed, which is not supported";
    if (!llvm::is_contained(kNumberedMetadata, name) &&
        failed(add(name, entry->buffer())))
      return failure();
  }
  // No runtime reads this older list, and tools have left it dangling.
  for (int32_t buffer : elements(model.metadata_buffer()))
    if (buffer >= 0 && buffer < count(model.buffers()) &&
        failed(add(std::nullopt, buffer)))
      return failure();

  if (!entries.empty())
    module->setAttr(kMetadataAttr, builder.getArrayAttr(entries));
  if (model.description())
    module->setAttr(kDescriptionAttr,
                    builder.getStringAttr(text(model.description())));
  return success();
}

OwningOpRef<ModuleOp> qopt::importModel(llvm::MemoryBufferRef file,
                                        MLIRContext *context) {
  context->loadDialect<func::FuncDialect, QOptDialect>();
  FailureOr<ModelReader> reader = ModelReader::open(file, context);
  if (failed(reader))
    return nullptr;
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
  ModelImporter importer(*reader, *module);
  if (failed(checkOperators(*reader, module->getLoc())) ||
      failed(importMetadata(*reader, *module)) ||
      failed(importNamingUnknownOps(importer)) || failed(verify(*module)))
    return nullptr;

  if (std::optional<std::string> archive = moveArchive(file.getBuffer(), 0))
    (*module)->setAttr(kArchiveAttr, StringAttr::get(context, *archive));
  auto first = *module->getOps<func::FuncOp>().begin();
  if (getTensorMetadata(*module))
    (*module)->setAttr(kDescribedTypeAttr, TypeAttr::get(getStorageSignature(
                                               first.getFunctionType())));
  promoteDefaultSignature(first);
  return module;
}
