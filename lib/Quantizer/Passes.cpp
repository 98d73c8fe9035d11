//===- Passes.cpp - The quantization passes -------------------------------===//

#include "qopt/Quantizer/Passes.h"

#include "qopt/Quantizer/Pipeline.h"
#include "qopt/Quantizer/Transforms.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_ANNOTATEPASS
#define GEN_PASS_DEF_ASSIGNPRECISIONPASS
#define GEN_PASS_DEF_DECOMPOSEFOREIGNOPSPASS
#define GEN_PASS_DEF_FAKEQUANTIZEPASS
#define GEN_PASS_DEF_FOLDPASS
#define GEN_PASS_DEF_FORCEQPARAMSPASS
#define GEN_PASS_DEF_INFERRANGESPASS
#define GEN_PASS_DEF_MATERIALIZEPASS
#define GEN_PASS_DEF_PROPAGATEPASS
#define GEN_PASS_DEF_QUANTIZEMINMAXPASS
#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#define GEN_PASS_DEF_REQUANTIZEPASS
#define GEN_PASS_DEF_SETIOTYPESPASS
#define GEN_PASS_DEF_VERIFYQUANTIZEDPASS
#include "qopt/Quantizer/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;
using func::FuncOp;

/// Runs `step` on each function of `module`, under the scheme of `options`.
static LogicalResult
forEachFunction(ModuleOp module, MinMaxOptions options,
                function_ref<LogicalResult(FuncOp, const Scheme &)> step) {
  FailureOr<Pipeline> pipeline = Pipeline::create(module, std::move(options));
  if (failed(pipeline))
    return failure();
  for (auto function : module.getOps<FuncOp>())
    if (!function.isExternal() && failed(step(function, pipeline->getScheme())))
      return failure();
  return success();
}

static MinMaxOptions withScheme(StringRef scheme) {
  MinMaxOptions options;
  options.scheme = scheme;
  return options;
}

namespace {

/// A pass whose whole work is `transform`.
template <typename Generated>
struct StepPass : Generated {
  using Generated::Generated;

  virtual LogicalResult transform(ModuleOp module) = 0;

  void runOnOperation() final {
    if (failed(transform(this->getOperation())))
      this->signalPassFailure();
  }
};

struct DecomposeForeignOpsPass
    : StepPass<
          qopt::impl::DecomposeForeignOpsPassBase<DecomposeForeignOpsPass>> {
  LogicalResult transform(ModuleOp module) override {
    return decomposeForeignOps(module);
  }
};

struct FoldPass : StepPass<qopt::impl::FoldPassBase<FoldPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    return forEachFunction(module, withScheme(scheme), foldModel);
  }
};

struct InferRangesPass
    : StepPass<qopt::impl::InferRangesPassBase<InferRangesPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    if (failed(overrideRanges(module, ranges)))
      return failure();
    return forEachFunction(module, {}, [&](FuncOp function, const Scheme &) {
      return inferRanges(function, staticRanges);
    });
  }
};

struct AssignPrecisionPass
    : StepPass<qopt::impl::AssignPrecisionPassBase<AssignPrecisionPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    if (!config.empty()) {
      llvm::Expected<LayerConfig> layers = LayerConfig::load(config);
      if (!layers)
        return emitFailure(module.getLoc(), layers.takeError());
      if (failed(layers->apply(module)))
        return failure();
    }
    return forEachFunction(module, withScheme(scheme), assignPrecisions);
  }
};

struct AnnotatePass : StepPass<qopt::impl::AnnotatePassBase<AnnotatePass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    return forEachFunction(module, withScheme(scheme), annotateQParams);
  }
};

struct PropagatePass : StepPass<qopt::impl::PropagatePassBase<PropagatePass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    MinMaxOptions options = withScheme(scheme);
    options.tfStyleMaxPool = tfStyleMaxPool;
    return forEachFunction(module, options,
                           [&](FuncOp function, const Scheme &rules) {
                             propagateQParams(function, rules, explain);
                             return success();
                           });
  }
};

struct QuantizeWeightsPass
    : StepPass<qopt::impl::QuantizeWeightsPassBase<QuantizeWeightsPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    MinMaxOptions options = withScheme(scheme);
    options.granularity = granularity;
    return forEachFunction(
        module, options, [&](FuncOp function, const Scheme &rules) {
          return only.empty()
                     ? quantizeWeights(function, rules)
                     : quantizeWeightsOnly(function, only, rules.granularity);
        });
  }
};

struct MaterializePass
    : StepPass<qopt::impl::MaterializePassBase<MaterializePass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    return forEachFunction(module, withScheme(scheme), materializeQParams);
  }
};

struct SetIOTypesPass
    : StepPass<qopt::impl::SetIOTypesPassBase<SetIOTypesPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    return forEachFunction(
        module, withScheme(scheme), [&](FuncOp function, const Scheme &rules) {
          return setBoundaryTypes(function, rules, inputs, outputs);
        });
  }
};

struct QuantizeMinMaxPass
    : StepPass<qopt::impl::QuantizeMinMaxPassBase<QuantizeMinMaxPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    FailureOr<Pipeline> pipeline = Pipeline::create(
        module, {scheme, granularity, config, ioType, inputs, outputs, ranges,
                 staticRanges, weightsOnly, tfStyleMaxPool, keepRanges, explain,
                 runtime});
    if (failed(pipeline) || failed(pipeline->prepare()) ||
        failed(pipeline->plan()))
      return failure();
    return pipeline->finish();
  }
};

struct RequantizePass
    : StepPass<qopt::impl::RequantizePassBase<RequantizePass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    llvm::Expected<Precision> precision = parsePrecision(target);
    if (!precision)
      return emitFailure(module.getLoc(), precision.takeError());
    return requantizeModel(module, *precision);
  }
};

struct ForceQParamsPass
    : StepPass<qopt::impl::ForceQParamsPassBase<ForceQParamsPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    return forceQParams(module, forced, copied);
  }
};

struct FakeQuantizePass
    : StepPass<qopt::impl::FakeQuantizePassBase<FakeQuantizePass>> {
  LogicalResult transform(ModuleOp module) override {
    return forEachFunction(module, {}, [](FuncOp function, const Scheme &) {
      if (function.isPublic())
        fakeQuantizeModel(function);
      return success();
    });
  }
};

struct VerifyQuantizedPass
    : StepPass<qopt::impl::VerifyQuantizedPassBase<VerifyQuantizedPass>> {
  using StepPass::StepPass;
  LogicalResult transform(ModuleOp module) override {
    markAllAnalysesPreserved();
    return forEachFunction(module, withScheme(scheme), verifyQuantizedModel);
  }
};

} // namespace
