//===- Scheme.h - The rules of a quantizer, as data -------------*- C++ -*-===//

#ifndef QOPT_QUANTIZER_SCHEME_H
#define QOPT_QUANTIZER_SCHEME_H

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h"
#include "qopt/Numerics/QParam.h"
#include "qopt/Quantizer/Runtime.h"

#include "llvm/Support/Error.h"

#include <map>

namespace mlir::qopt {

/// The type in which an op computes.
enum class Precision { UInt8, Int8, Int16, Float32 };
/// Whether weights have a qparam for each channel, or one for the layer.
enum class Granularity { Channel, Layer };

StringRef stringify(Precision precision);
StringRef stringify(Granularity granularity);
llvm::Expected<Precision> parsePrecision(StringRef name);
llvm::Expected<Granularity> parseGranularity(StringRef name);

/// How a qparam crosses an op that can propagate it.
enum class Tie {
  /// It does not: operands and results each have their own.
  None,
  /// The results copy the operand.
  Forward,
  /// The operands copy the result.
  Backward,
  /// As `Forward`, but a qparam that is asked of the result is asked of the
  /// operand in turn. With several operands this is `Backward`.
  Both,
};

/// Answers what the ops' interfaces leave open.
struct Scheme {
  std::string name;
  Formula formula = Formula::TFLite;
  /// What a layer gets unless it is configured otherwise.
  Precision precision = Precision::Int8;
  Granularity granularity = Granularity::Channel;
  /// The width of the weights that go with 16-bit activations.
  unsigned wideWeightBits = 8;
  /// The factor by which int16 activations may pass their recorded range.
  double wideHeadroom = 1;
  /// Whether int8 weights with one qparam have a zero point.
  bool asymmetricLayerWeights = false;

  /// A kind or function that is missing here gets its own range's qparam.
  std::map<TieKind, Tie> ties;
  std::map<std::pair<BoundedFunction, Precision>, QParam> predefined;

  /// What the result must run on, if anything. An op for which that has no
  /// kernel stays in float.
  const RuntimeProfile *runtime = nullptr;
  /// A producer may take a coarser qparam, if that saves a requantize, even
  /// when other ops read it.
  bool widensSharedValues = false;
  /// With channel granularity, each channel parameter is its own scale.
  bool exactChannelParameters = false;
  /// A remainder has an integer scale, whatever its operands are.
  bool wholeRemainders = false;
  /// Layers that the default precision would ruin get a wider one.
  bool isProtective = false;
  /// Layers round their input at run time, and every other op stays in float.
  bool isDynamic = false;

  // What the tool that a scheme follows does around quantizing.

  /// Activations, pads and constant arithmetic are folded into layers.
  bool foldsLayers = false;
  /// Ranges are recorded with the weights already quantized.
  bool calibratesOnQuantizedWeights = false;
  /// An infinite value in calibration is an error.
  bool rejectsInfinity = false;
  /// Accuracy is recovered unless the user asks for min/max.
  bool recoversAccuracy = false;
  std::string calibration = "minmax";
  std::string ioType = "float";

  Encoding getActivationEncoding(Precision precision) const;
  Encoding getWeightEncoding(Precision precision,
                             Granularity granularity) const;
  std::optional<QParam> getPredefined(BoundedFunction function,
                                      Precision precision) const;
  Tie getTie(TieKind kind) const;
  bool allowsFloats() const { return !runtime || runtime->hasFloats; }
};

/// Makes a scheme available to every pass, in place of any with its name.
void registerScheme(Scheme scheme);

/// Returns a built-in or registered scheme. The error lists the known names.
llvm::Expected<Scheme> lookupScheme(StringRef name);

} // namespace mlir::qopt

#endif // QOPT_QUANTIZER_SCHEME_H
