//===- ModelFuzzer.cpp - Fuzz model files, through to code ----------------===//

#include "Models.h"

#include "qopt/Format/TFLite/TFLite.h"

#include "llvm/Support/Endian.h"

#include <random>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::fuzzing;

QOPT_FUZZ(bytes) {
  MLIRContext *context = getContext();
  OwningOpRef<ModuleOp> model = importModel({bytes, "input"}, context);
  if (!model)
    return;
  for (StringRef format : {"tflite", "circle"})
    if (FailureOr<std::string> file = serializeModel(*model, format);
        succeeded(file))
      require(!!importModel({*file, "export"}, context), "an export imports");
  useModel(*model, bytes);
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

/// Most mutations break a FlatBuffer's offsets, so two in three instead give an
/// extent, an option or a scale a value on some edge.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  std::minstd_rand random(seed);
  if (size < 4 || random() % 3 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  using Floats = std::numeric_limits<float>;
  constexpr float kReals[] = {0,
                              -1,
                              1e-9f,
                              1e9f,
                              Floats::denorm_min(),
                              Floats::max(),
                              Floats::infinity(),
                              Floats::quiet_NaN()};
  for (int attempt = 0; attempt < 20; ++attempt) {
    uint8_t *word = data + random() % (size / 4) * 4;
    auto old = static_cast<int32_t>(llvm::support::endian::read32le(word));
    float real = llvm::bit_cast<float>(old);
    int32_t value = 0;
    if (old >= -128 && old < 256) {
      int32_t numbers[] = {0,       1,       2,    3,     -1,        old - 1,
                           old + 1, 2 * old, 1000, 65536, INT32_MAX, INT32_MIN};
      value = numbers[random() % std::size(numbers)];
    } else if (real > 1e-9f && real < 1e3f) {
      value = llvm::bit_cast<int32_t>(kReals[random() % std::size(kReals)]);
    } else {
      continue;
    }
    llvm::support::endian::write32le(word, value);
    break;
  }
  return size;
}
// NOLINTEND(readability-identifier-naming)
