//===- Import.h - From subgraphs to functions and regions -------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_IMPORT_H
#define QOPT_LIB_FORMAT_TFLITE_IMPORT_H

#include "ModelReader.h"
#include "OpTable.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt::tflite {

/// What a tensor holds while its subgraph is read: a value, or the name of the
/// resource variable that it is a handle of.
using Slot = llvm::PointerUnion<Value, StringAttr>;
using Slots = SmallVector<Slot>;

/// Returns the type of a tensor that is not a constant.
FailureOr<RankedTensorType> getActivationType(ModelReader &reader,
                                              const schema::Tensor &tensor);

/// Gives `value` the range that ONE's `record-minmax` left on its tensor.
void importRange(const ModelReader &reader, const schema::Tensor &tensor,
                 Value value);

/// The state that the subgraphs of one model share.
struct ModelImporter {
  ModelImporter(ModelReader &reader, ModuleOp module)
      : reader(reader), symbols(module) {}

  /// Adds a function for subgraph `index`, with `name` unless that is taken.
  FailureOr<func::FuncOp> importFunction(int64_t index, StringRef name);
  VariableOp addVariable(Location loc, StringRef name, RankedTensorType type);

  ModelReader &reader;
  SymbolTable symbols;
  DenseMap<StringAttr, VariableOp> resources;
  DenseMap<const schema::Tensor *, VariableOp> variableTensors;
  DenseMap<int64_t, func::FuncOp> initializers;
  /// The tensor lists whose elements have a dynamic extent, which stands as 1.
  DenseMap<Value, Extents> openLists;
  /// The custom operators of unknown meaning.
  SetVector<StringRef> unknown;
  int64_t operators = 0;
  int64_t nesting = 0;
};

/// Turns one use of a subgraph into ops, at a builder's insertion point.
class GraphImporter {
public:
  static FailureOr<GraphImporter> open(ModelImporter &model, OpBuilder builder,
                                       int64_t index);

  /// Imports every operator, and returns what the outputs hold.
  FailureOr<Slots> import(ArrayRef<Slot> inputs);

  const schema::SubGraph &getGraph() const { return *graph; }
  /// `index` must be an input or output of the graph or of the operator.
  const schema::Tensor &getTensor(int32_t index) const {
    return *graph->tensors()->Get(index);
  }

private:
  GraphImporter(ModelImporter &model, OpBuilder builder,
                const schema::SubGraph *graph)
      : model(&model), builder(builder), graph(graph),
        loc(builder.getUnknownLoc()) {}

  // Tensors, in Import.cpp.
  LogicalResult checkIndices(const flatbuffers::Vector<int32_t> *indices,
                             int32_t least);
  FailureOr<Slot> read(int32_t index);
  FailureOr<Value> readVariable(const schema::Tensor &tensor);
  FailureOr<Slots> readAll(const flatbuffers::Vector<int32_t> *indices);
  /// Returns the operator's inputs, with null for an absent one.
  FailureOr<SmallVector<Value>> readOperands();
  FailureOr<SmallVector<Type>> getOutputTypes();
  /// Makes `slots` the operator's outputs.
  LogicalResult define(ArrayRef<Slot> slots);

  // Control flow and variables, in Import.cpp.
  FailureOr<Slots> importRegion(Region &region, int64_t index,
                                ArrayRef<Slot> inputs);
  LogicalResult importIf();
  LogicalResult importWhile();
  LogicalResult importComposite();
  LogicalResult importCallOnce();
  LogicalResult importVariableAccess(bool isRead);

  // Keras's sequences, in ImportLists.cpp.
  LogicalResult importListOperator(StringRef name, ArrayRef<Value> operands);
  /// Gives the open lists among the inputs of a loop the batch of the others.
  void closeLists(MutableArrayRef<Slot> inputs);

  // Other operators, in ImportOperators.cpp.
  LogicalResult importOperator();
  LogicalResult importCustom(const schema::OperatorCode &code,
                             SmallVector<Value> operands);
  LogicalResult importBidirectional(bool isLstm, ArrayRef<Value> operands);
  LogicalResult repairOperands(int32_t code, SmallVector<Value> &operands,
                               TypeRange types);
  /// Creates and checks an op with the operator's attributes, and returns the
  /// results that are not state.
  FailureOr<SmallVector<Value>>
  create(StringRef mnemonic, SmallVector<Value> operands, TypeRange types);
  LogicalResult createAndDefine(StringRef mnemonic, ArrayRef<Value> operands,
                                TypeRange types);

  LogicalResult defineOne(FailureOr<Value> result) {
    return failed(result) ? failure() : define(Slot(*result));
  }

  int64_t getIntOption(StringRef name) const {
    return cast<IntegerAttr>(attributes.get(name)).getInt();
  }

  ModelImporter *model;
  OpBuilder builder;
  const schema::SubGraph *graph;
  DenseMap<int32_t, Slot> slots;

  // The operator that is being imported.
  const schema::Operator *source = nullptr;
  Location loc;
  NamedAttrList attributes;
};

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_IMPORT_H
