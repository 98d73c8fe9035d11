//===- Metadata.cpp - What a model's metadata says of its inputs ----------===//

#include "Schema.h"

#include "Metadata.h.inc"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

func::FuncOp tflite::getFirstSubgraph(ModuleOp module) {
  func::FuncOp first;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() &&
        (!first || function->hasAttr(kFirstSubgraphAttr)))
      first = function;
  return first;
}

static std::optional<ImageOptions>
readScale(const metadata::TensorMetadata &tensor) {
  for (const metadata::ProcessUnit *unit : elements(tensor.process_units()))
    if (const auto *options = unit->options_as_NormalizationOptions();
        options && count(options->mean()) > 0 && count(options->std()) > 0)
      return ImageOptions{llvm::to_vector<3>(elements(options->mean())),
                          llvm::to_vector<3>(elements(options->std()))};
  return std::nullopt;
}

std::vector<std::optional<ImageOptions>>
qopt::getPixelScales(func::FuncOp function) {
  std::vector<std::optional<ImageOptions>> scales(function.getNumArguments());
  auto module = function->getParentOfType<ModuleOp>();
  StringAttr data = getTensorMetadata(module);
  if (!data || function != getFirstSubgraph(module))
    return scales;
  // A copy is aligned as FlatBuffers needs.
  std::vector<uint8_t> bytes(data.begin(), data.end());
  flatbuffers::Verifier verifier(bytes.data(), bytes.size());
  if (bytes.size() < 8 || !metadata::VerifyModelMetadataBuffer(verifier)) {
    emitWarning(module.getLoc(), "TFLITE_METADATA is damaged, so it cannot say "
                                 "how to normalize pixels");
    return scales;
  }
  const auto *graphs =
      metadata::GetModelMetadata(bytes.data())->subgraph_metadata();
  if (count(graphs) > 0)
    for (auto [scale, tensor] :
         llvm::zip(scales, elements(graphs->Get(0)->input_tensor_metadata())))
      scale = readScale(*tensor);
  return scales;
}
