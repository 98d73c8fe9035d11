//===- Options.h - Options tables as attributes, and back -------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_OPTIONS_H
#define QOPT_LIB_FORMAT_TFLITE_OPTIONS_H

#include "ModelReader.h"
#include "OpTable.h"

namespace mlir::qopt::tflite {

/// Appends the attributes that the table of `source` gives. An absent table
/// holds every default.
LogicalResult readOptions(const ModelReader &reader, Location loc,
                          const Options &options,
                          const schema::Operator &source,
                          NamedAttrList &attributes);

/// Writes the table for `op`, whose fields come from `attributes`. If the table
/// has no field that follows from types, `op` may be null.
flatbuffers::Offset<schema::Opaque>
writeOptions(flatbuffers::FlatBufferBuilder &builder, ModelFormat format,
             const Options &options, Operation *op, DictionaryAttr attributes);

/// The same for the FlexBuffer of `TFLite_Detection_PostProcess`.
LogicalResult readDetectionOptions(Location loc, StringRef bytes,
                                   NamedAttrList &attributes);
std::vector<uint8_t> writeDetectionOptions(Operation *op);

/// These read the options of other custom operators. They return zero or
/// nothing for what is missing or damaged.
int64_t readCustomInt(StringRef bytes, const char *key);
std::string readNodeDef(StringRef bytes);

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_OPTIONS_H
