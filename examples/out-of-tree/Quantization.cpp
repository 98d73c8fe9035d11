//===- Quantization.cpp - How Acme's ops quantize -------------------------===//

#include "Acme.h"

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h"
#include "qopt/Quantizer/Scheme.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace acme;

namespace {
struct DenseRule : QParamOpInterface::ExternalModel<DenseRule, DenseOp> {
  QParamRule getQParamRule(Operation *) const { return QParamRule::minMax(); }
};

struct DenseWeights
    : WeightedOpInterface::ExternalModel<DenseWeights, DenseOp> {
  WeightLayout getWeightLayout(Operation *) const {
    return {
        .input = 0, .weights = 1, .bias = 2, .channelAxis = 1, .inputAxis = 0};
  }
};

struct FlipRule : QParamOpInterface::ExternalModel<FlipRule, FlipOp> {
  QParamRule getQParamRule(Operation *) const {
    return QParamRule::propagate(TieKind::View);
  }
};

struct SquashRule : QParamOpInterface::ExternalModel<SquashRule, SquashOp> {
  QParamRule getQParamRule(Operation *) const {
    return QParamRule::predefined(BoundedFunction::Logistic);
  }
};
} // namespace

void acme::registerQuantization(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, AcmeDialect *) {
    DenseOp::attachInterface<DenseRule, DenseWeights>(*context);
    FlipOp::attachInterface<FlipRule>(*context);
    SquashOp::attachInterface<SquashRule>(*context);
  });

  // The accelerator's logistic unit gives seven bits.
  Scheme scheme = llvm::cantFail(lookupScheme("int8"));
  scheme.name = "acme";
  scheme.ioType = "quantized";
  scheme.predefined[{BoundedFunction::Logistic, Precision::Int8}] = {1.0f / 128,
                                                                     0};
  registerScheme(scheme);
}
