//===- OpInterfaces.h - Traits and interfaces of qopt ops -------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_OPINTERFACES_H
#define QOPT_DIALECT_QOPT_IR_OPINTERFACES_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qopt {

using Extents = SmallVector<int64_t, 6>;
using ResultShapes = SmallVectorImpl<Extents>;

/// A set of element types, as a mask.
enum class ElementKinds : unsigned {
  Float = 1,
  Bool = 2,
  Complex = 4,
  PerTensor = 8,
  PerAxis = 16,
  Byte = 32,
  Int16 = 64,
  Int32 = 128,
  Int64 = 256,
  Index = Int16 | Int32 | Int64,
  Integer = Byte | Index,
  Plain = Float | Integer,
  Quantized = PerTensor | PerAxis,
  Real = Float | PerTensor,
  Weight = Float | Quantized,
  Bias = Float | Int32 | Int64,
  Number = Real | Integer,
  Comparable = Number | Bool,
  Data = Comparable | Complex,
  Any = Data | PerAxis,
};

/// Returns whether `type` is a ranked tensor of one of `kinds`, within the
/// limits, and with as many scales as its quantized axis needs.
bool isTensorOf(Type type, ElementKinds kinds);
bool isSmallIntAttr(Attribute attribute);
bool isWindowAttr(Attribute attribute, size_t count);

namespace detail {
enum class ResultRule { Free, Computed, Moved };
LogicalResult verifyElementTypes(Operation *op, unsigned operandMask,
                                 ResultRule rule);
LogicalResult verifyResultShapes(Operation *op);

template <unsigned OperandMask, ResultRule Rule>
struct ElementTypeTrait {
  template <typename ConcreteType>
  struct Impl : OpTrait::TraitBase<ConcreteType, Impl> {
    static LogicalResult verifyTrait(Operation *op) {
      return verifyElementTypes(op, OperandMask, Rule);
    }
  };
};
} // namespace detail

/// The rules on element types that `QOptBase.td` describes.
template <unsigned Mask>
using AlikeOperands = detail::ElementTypeTrait<Mask, detail::ResultRule::Free>;
template <unsigned Mask>
using Computes = detail::ElementTypeTrait<Mask, detail::ResultRule::Computed>;
template <unsigned Mask>
using Moves = detail::ElementTypeTrait<Mask, detail::ResultRule::Moved>;

} // namespace mlir::qopt

#include "qopt/Dialect/QOpt/IR/OpInterfaces.h.inc"

#endif // QOPT_DIALECT_QOPT_IR_OPINTERFACES_H
