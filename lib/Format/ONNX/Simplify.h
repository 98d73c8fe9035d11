//===- Simplify.h - Rewrites of a graph in ONNX's own form ------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_ONNX_SIMPLIFY_H
#define QOPT_LIB_FORMAT_ONNX_SIMPLIFY_H

#include "Schema.pb.h"

namespace mlir::qopt::onnx {

/// Removes the nodes and initializers on which no output depends.
void pruneGraph(GraphProto &graph);

/// Also gives one node to each product that is quantized at run time, and
/// clears the names of unused outputs, so that they need not be supported.
void prepareForImport(GraphProto &graph);

} // namespace mlir::qopt::onnx

#endif // QOPT_LIB_FORMAT_ONNX_SIMPLIFY_H
