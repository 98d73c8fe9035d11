//===- LoadDialectsTest.cpp - Compiling loads no further dialect ----------===//

#include "qopt/Codegen/Compile.h"
#include "qopt/Codegen/Passes.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include "mlir/Parser/Parser.h"
#include "gtest/gtest.h"

using namespace mlir;

// Calibration compiles on several threads, which would race to load one.
TEST(LoadDialects, CompilingLoadsNoMore) {
  MLIRContext context;
  context.loadDialect<qopt::QOptDialect>();
  qopt::loadCodegenDialects(&context);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(R"(
    func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
      %y = qopt.tanh %x : (tensor<64xf32>) -> tensor<64xf32>
      return %y : tensor<64xf32>
    })",
                                                             &context);
  ASSERT_TRUE(module);
  size_t loaded = context.getLoadedDialects().size();
  ASSERT_TRUE(succeeded(qopt::compile(*module, {}, qopt::CodeFormat::Object)));
  EXPECT_EQ(context.getLoadedDialects().size(), loaded);
}
