//===- Options.cpp - Options tables as attributes, and back ---------------===//

#include "Options.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"

#include <flatbuffers/flexbuffers.h>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

template <typename Enum, typename EnumAttr, typename Storage = uint8_t>
static Attribute readEnum(MLIRContext *context, FieldReader &table,
                          unsigned number,
                          std::optional<Enum> (*symbolize)(uint32_t)) {
  std::optional<Enum> value = symbolize(table.getScalar<Storage>(number));
  return value ? EnumAttr::get(context, *value) : nullptr;
}

/// Returns the attribute for a field that has one of its own; null if the
/// field's value is not a known one.
static Attribute readField(Builder &builder, FieldReader &table,
                           unsigned number, const Field &field) {
  MLIRContext *context = builder.getContext();
  switch (field.kind) {
  case FieldKind::Int:
    return builder.getI64IntegerAttr(table.getScalar<int32_t>(number));
  case FieldKind::Float:
    return builder.getF32FloatAttr(table.getScalar<float>(number));
  case FieldKind::Text: {
    SmallVector<char> characters = table.getVector<char, char>(number);
    return builder.getStringAttr(characters);
  }
  case FieldKind::IntList:
    return builder.getDenseI64ArrayAttr(
        table.getVector<int32_t, int64_t>(number));
  case FieldKind::FloatList:
    return builder.getDenseF32ArrayAttr(table.getVector<float, float>(number));
  case FieldKind::Activation:
    return readEnum<Activation, ActivationAttr>(context, table, number,
                                                symbolizeActivation);
  case FieldKind::Padding:
    return readEnum<Padding, PaddingAttr>(context, table, number,
                                          symbolizePadding);
  case FieldKind::MirrorMode:
    return readEnum<MirrorMode, MirrorModeAttr>(context, table, number,
                                                symbolizeMirrorMode);
  case FieldKind::Combiner:
    return readEnum<Combiner, CombinerAttr, uint32_t>(context, table, number,
                                                      symbolizeCombiner);
  default:
    llvm_unreachable("field has no attribute of its own");
  }
}

LogicalResult tflite::readOptions(const ModelReader &reader, Location loc,
                                  const Options &options,
                                  const schema::Operator &source,
                                  NamedAttrList &attributes) {
  Builder builder(loc.getContext());
  FieldReader table =
      reader.getOptions(source, options.tag, options.inSecondUnion);
  llvm::SmallMapVector<StringRef, Extents, 4> arrays;
  for (auto [number, field] : llvm::enumerate(options.fields)) {
    bool isKnown = true;
    if (field.kind == FieldKind::Flag) {
      if (table.isPresent() &&
          table.getScalar<uint8_t>(number, field.defaultValue))
        attributes.set(field.attribute, builder.getUnitAttr());
    } else if (field.kind == FieldKind::Element) {
      Extents &array = arrays[field.attribute];
      array.resize(std::max<size_t>(array.size(), field.element + 1));
      array[field.element] = table.getScalar(number, field.defaultValue);
    } else if (field.kind == FieldKind::MustBeZero) {
      isKnown = table.getScalar<uint8_t>(number) == 0;
    } else if (!field.attribute.empty()) {
      Attribute value = readField(builder, table, number, field);
      if ((isKnown = !!value))
        attributes.set(field.attribute, value);
    }
    if (!isKnown)
      return emitError(loc) << "the value of " << options.name << "."
                            << field.name << " is not supported";
  }
  for (auto &[name, values] : arrays)
    attributes.set(name, builder.getDenseI64ArrayAttr(values));
  if (table.isDamaged())
    return emitError(loc) << "the operator's " << options.name
                          << " are damaged";
  return success();
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

/// Returns the value of a field that is a byte or an `int`.
static int32_t getInteger(const Field &field, ModelFormat format, Operation *op,
                          Attribute attribute) {
  auto getType = [&](Value value) {
    return static_cast<int32_t>(
        getSchemaType(getElementTypeOrSelf(value), format));
  };
  switch (field.kind) {
  case FieldKind::Flag:
    return !!attribute;
  case FieldKind::Int:
    return cast<IntegerAttr>(attribute).getInt();
  case FieldKind::Element:
    return cast<DenseI64ArrayAttr>(attribute)[field.element];
  case FieldKind::Activation:
    return llvm::to_underlying(cast<ActivationAttr>(attribute).getValue());
  case FieldKind::Padding:
    return llvm::to_underlying(cast<PaddingAttr>(attribute).getValue());
  case FieldKind::MirrorMode:
    return llvm::to_underlying(cast<MirrorModeAttr>(attribute).getValue());
  case FieldKind::Combiner:
    return llvm::to_underlying(cast<CombinerAttr>(attribute).getValue());
  case FieldKind::BiasType: {
    // Only the int16 kernels have a choice.
    auto layer = cast<WeightedOpInterface>(op);
    bool isInt16 = getType(layer.getInputOperand().get()) ==
                   static_cast<int32_t>(schema::TensorType::INT16);
    OpOperand *bias = layer.getBiasOperand();
    return isInt16 && bias ? getType(bias->get()) : 0;
  }
  case FieldKind::DepthMultiplier:
    // The kernels work it out anew, so a dynamic depth does no harm.
    return getShape(op->getOperand(1))[3] /
           std::max<int64_t>(getShape(op->getOperand(0))[3], 1);
  case FieldKind::InputType:
    return getType(op->getOperand(0));
  case FieldKind::ResultType:
    return getType(op->getResult(0));
  case FieldKind::NumOperands:
    return op->getNumOperands();
  case FieldKind::NumResults:
    return op->getNumResults();
  default:
    return 0;
  }
}

static bool isByte(FieldKind kind) {
  using enum FieldKind;
  return llvm::is_contained(
      {Flag, Activation, Padding, MirrorMode, BiasType, InputType, ResultType},
      kind);
}

flatbuffers::Offset<schema::Opaque>
tflite::writeOptions(flatbuffers::FlatBufferBuilder &builder,
                     ModelFormat format, const Options &options, Operation *op,
                     DictionaryAttr attributes) {
  // Vectors come before their table.
  SmallVector<flatbuffers::Offset<void>> vectors(options.fields.size());
  for (auto [field, vector] : llvm::zip_equal(options.fields, vectors)) {
    Attribute value = attributes.get(field.attribute);
    if (field.kind == FieldKind::Text) {
      vector = builder.CreateString(cast<StringAttr>(value).str()).Union();
    } else if (field.kind == FieldKind::IntList) {
      ArrayRef<int64_t> list = cast<DenseI64ArrayAttr>(value);
      vector =
          builder.CreateVector(std::vector<int32_t>(list.begin(), list.end()))
              .Union();
    } else if (field.kind == FieldKind::FloatList) {
      ArrayRef<float> list = cast<DenseF32ArrayAttr>(value);
      vector = builder.CreateVector(list.vec()).Union();
    }
  }

  flatbuffers::uoffset_t start = builder.StartTable();
  for (auto [number, field] : llvm::enumerate(options.fields)) {
    flatbuffers::voffset_t slot = flatbuffers::FieldIndexToOffset(number);
    Attribute value = attributes.get(field.attribute);
    if (!vectors[number].IsNull())
      builder.AddOffset(slot, vectors[number]);
    else if (field.kind == FieldKind::Float)
      builder.AddElement<float>(slot, cast<FloatAttr>(value).getValueAsDouble(),
                                0);
    else if (isByte(field.kind))
      builder.AddElement<int8_t>(slot, getInteger(field, format, op, value),
                                 field.defaultValue);
    else
      builder.AddElement<int32_t>(slot, getInteger(field, format, op, value),
                                  field.defaultValue);
  }
  return builder.EndTable(start);
}

//===----------------------------------------------------------------------===//
// Detection post-processing
//===----------------------------------------------------------------------===//

// The keys are also the attributes' names.
static constexpr const char *kDetectionInts[] = {
    "max_detections", "max_classes_per_detection", "num_classes",
    "detections_per_class"};
static constexpr const char *kDetectionFloats[] = {"nms_score_threshold",
                                                   "nms_iou_threshold",
                                                   "y_scale",
                                                   "x_scale",
                                                   "h_scale",
                                                   "w_scale"};
static constexpr const char *kDetectionFlag = "use_regular_nms";

/// Returns the root of the FlexBuffer `bytes`, which lies in `copy`. It is null
/// if the buffer is damaged.
static flexbuffers::Reference openFlexBuffer(StringRef bytes,
                                             std::vector<uint8_t> &copy) {
  // The copy aligns the buffer, and ends any key that lacks its terminator.
  copy.assign(bytes.begin(), bytes.end());
  copy.push_back(0);
  std::vector<uint8_t> visited;
  if (bytes.size() > 1 << 16 ||
      !flexbuffers::VerifyBuffer(copy.data(), bytes.size(), &visited))
    return {};
  return flexbuffers::GetRoot(copy.data(), bytes.size());
}

int64_t tflite::readCustomInt(StringRef bytes, const char *key) {
  std::vector<uint8_t> copy;
  flexbuffers::Reference value = openFlexBuffer(bytes, copy).AsMap()[key];
  return value.IsBool() ||
                 (value.IsNumeric() && std::abs(value.AsDouble()) < 0x1p31)
             ? value.AsInt64()
             : 0;
}

std::string tflite::readNodeDef(StringRef bytes) {
  std::vector<uint8_t> copy;
  return openFlexBuffer(bytes, copy).AsVector()[1].AsString().str();
}

LogicalResult tflite::readDetectionOptions(Location loc, StringRef bytes,
                                           NamedAttrList &attributes) {
  std::vector<uint8_t> copy;
  flexbuffers::Reference root = openFlexBuffer(bytes, copy);
  if (root.IsNull())
    return emitError(loc) << "the options of " << kDetectionCode
                          << " are damaged";

  Builder builder(loc.getContext());
  flexbuffers::Map map = root.AsMap();
  auto isNumber = [&](const char *key) {
    return map[key].IsNumeric() || map[key].IsBool();
  };
  for (const char *key : kDetectionInts)
    if (isNumber(key))
      attributes.set(key, builder.getI64IntegerAttr(map[key].AsInt32()));
  for (const char *key : kDetectionFloats)
    if (isNumber(key))
      attributes.set(key, builder.getF32FloatAttr(map[key].AsFloat()));
  if (isNumber(kDetectionFlag) && map[kDetectionFlag].AsBool())
    attributes.set(kDetectionFlag, builder.getUnitAttr());
  return success();
}

std::vector<uint8_t> tflite::writeDetectionOptions(Operation *op) {
  flexbuffers::Builder builder;
  builder.Map([&] {
    for (const char *key : kDetectionInts)
      builder.Int(key, op->getAttrOfType<IntegerAttr>(key).getInt());
    for (const char *key : kDetectionFloats)
      builder.Float(key, op->getAttrOfType<FloatAttr>(key).getValueAsDouble());
    builder.Bool(kDetectionFlag, op->hasAttr(kDetectionFlag));
  });
  builder.Finish();
  return builder.GetBuffer();
}
