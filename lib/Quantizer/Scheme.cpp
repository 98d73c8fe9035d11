//===- Scheme.cpp - The rules of a quantizer, as data ---------------------===//

#include "qopt/Quantizer/Scheme.h"

#include "llvm/ADT/StringExtras.h"

#include <mutex>

using namespace mlir;
using namespace mlir::qopt;

static constexpr StringLiteral kPrecisions[] = {"uint8", "int8", "int16",
                                                "float32"};
static constexpr StringLiteral kGranularities[] = {"channel", "layer"};

/// Ignores case, as ONE does.
template <typename Enum>
static llvm::Expected<Enum> parseEnum(StringRef what, StringRef name,
                                      ArrayRef<StringLiteral> names) {
  const StringLiteral *found = llvm::find(names, name.lower());
  if (found == names.end())
    return llvm::createStringError("unknown " + what + " '" + name +
                                   "'; expected one of " +
                                   llvm::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

StringRef qopt::stringify(Precision precision) {
  return kPrecisions[llvm::to_underlying(precision)];
}

StringRef qopt::stringify(Granularity granularity) {
  return kGranularities[llvm::to_underlying(granularity)];
}

llvm::Expected<Precision> qopt::parsePrecision(StringRef name) {
  return parseEnum<Precision>(
      "type", name.equals_insensitive("float") ? "float32" : name, kPrecisions);
}

llvm::Expected<Granularity> qopt::parseGranularity(StringRef name) {
  return parseEnum<Granularity>("granularity", name, kGranularities);
}

Encoding Scheme::getActivationEncoding(Precision precision) const {
  assert(precision != Precision::Float32 && "floats have no encoding");
  bool isWide = precision == Precision::Int16;
  return {isWide ? 16u : 8u, precision != Precision::UInt8, isWide, formula};
}

Encoding Scheme::getWeightEncoding(Precision precision,
                                   Granularity granularity) const {
  Encoding encoding = getActivationEncoding(precision);
  if (precision == Precision::Int16)
    encoding.bits = wideWeightBits;
  else if (precision == Precision::Int8)
    encoding.isSymmetric =
        !asymmetricLayerWeights || granularity == Granularity::Channel;
  return encoding;
}

std::optional<QParam> Scheme::getPredefined(BoundedFunction function,
                                            Precision precision) const {
  auto found = predefined.find({function, precision});
  return found == predefined.end() ? std::nullopt
                                   : std::optional(found->second);
}

Tie Scheme::getTie(TieKind kind) const {
  auto found = ties.find(kind);
  return found == ties.end() ? Tie::None : found->second;
}

/// Defines a function's qparam for every precision, from that for uint8.
static void predefine(Scheme &scheme, BoundedFunction function, QParam uint8,
                      std::optional<float> int16Scale = std::nullopt) {
  scheme.predefined[{function, Precision::UInt8}] = uint8;
  scheme.predefined[{function, Precision::Int8}] = {uint8.scale,
                                                    uint8.zeroPoint - 128};
  if (int16Scale)
    scheme.predefined[{function, Precision::Int16}] = {*int16Scale, 0};
}

static Scheme makeScheme(StringRef name, Formula formula, Precision precision) {
  Scheme scheme;
  scheme.name = name;
  scheme.formula = formula;
  scheme.precision = precision;
  predefine(scheme, BoundedFunction::Logistic, {0x1p-8f, 0}, 0x1p-15f);
  predefine(scheme, BoundedFunction::Tanh, {0x1p-7f, 128}, 0x1p-15f);
  predefine(scheme, BoundedFunction::Softmax, {0x1p-8f, 0}, 0x1p-15f);
  for (TieKind kind : {TieKind::View, TieKind::Part, TieKind::Join,
                       TieKind::MaxPool, TieKind::Kernel})
    scheme.ties[kind] = Tie::Both;
  return scheme;
}

static Scheme makeTFLite(StringRef name, Precision precision) {
  Scheme scheme = makeScheme(name, Formula::TFLite, precision);
  if (precision == Precision::UInt8)
    scheme.granularity = Granularity::Layer;
  predefine(scheme, BoundedFunction::LogSoftmax, {0x1p-4f, 255});
  predefine(scheme, BoundedFunction::L2Normalize, {0x1p-7f, 128});
  scheme.runtime = &getRuntimes().front();
  scheme.widensSharedValues = true;
  scheme.foldsLayers = true;
  scheme.isProtective = name == "auto";
  scheme.isDynamic = name == "dynamic";
  scheme.recoversAccuracy = !scheme.isDynamic;
  return scheme;
}

static Scheme makeONE(StringRef name, Precision precision) {
  Scheme scheme = makeScheme(name, Formula::ONE, precision);
  if (precision == Precision::UInt8)
    scheme.granularity = Granularity::Layer;
  scheme.wideWeightBits = 16;
  predefine(scheme, BoundedFunction::Softmax, {1.0f / 255, 0}, 1.0f / 32767);
  scheme.ties = {{TieKind::View, Tie::Both},
                 {TieKind::Part, Tie::Forward},
                 {TieKind::Join, Tie::Backward}};
  scheme.exactChannelParameters = scheme.wholeRemainders = true;
  scheme.calibratesOnQuantizedWeights = scheme.rejectsInfinity = true;
  scheme.calibration = "sample-percentile";
  scheme.ioType = "quantized";
  return scheme;
}

static Scheme makeArmNN(StringRef name, Precision precision) {
  Scheme scheme = makeScheme(name, Formula::ArmNN, precision);
  scheme.granularity = Granularity::Layer;
  scheme.wideWeightBits = 16;
  scheme.asymmetricLayerWeights = scheme.rejectsInfinity = true;
  scheme.ioType = "quantized";
  return scheme;
}

namespace {
struct Registry {
  std::mutex mutex;
  std::vector<Scheme> schemes = {
      makeTFLite("auto", Precision::Int8),
      makeTFLite("int8", Precision::Int8),
      makeTFLite("int16x8", Precision::Int16),
      makeTFLite("dynamic", Precision::Int8),
      makeTFLite("uint8", Precision::UInt8),
      makeONE("one-uint8", Precision::UInt8),
      makeONE("one-int16", Precision::Int16),
      makeArmNN("armnn-u8", Precision::UInt8),
      makeArmNN("armnn-s8", Precision::Int8),
      makeArmNN("armnn-s16", Precision::Int16),
  };
};
} // namespace

static Registry &getRegistry() {
  static Registry registry;
  return registry;
}

void qopt::registerScheme(Scheme scheme) {
  Registry &registry = getRegistry();
  std::scoped_lock lock(registry.mutex);
  llvm::erase_if(registry.schemes,
                 [&](const Scheme &old) { return old.name == scheme.name; });
  registry.schemes.push_back(std::move(scheme));
}

llvm::Expected<Scheme> qopt::lookupScheme(StringRef name) {
  Registry &registry = getRegistry();
  std::scoped_lock lock(registry.mutex);
  SmallVector<StringRef> names;
  for (const Scheme &scheme : registry.schemes) {
    if (scheme.name == name)
      return scheme;
    names.push_back(scheme.name);
  }
  return llvm::createStringError("unknown scheme '" + name +
                                 "'; expected one of " +
                                 llvm::join(names, ", "));
}
