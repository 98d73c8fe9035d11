//===- RegistrationTest.cpp - Tests of the dialect registry ---------------===//

#include "qopt/Registration.h"

#include "mlir/IR/MLIRContext.h"
#include "gtest/gtest.h"

using namespace mlir;

TEST(Registration, OffersQuantizedTypes) {
  DialectRegistry registry;
  qopt::registerAllDialects(registry);
  MLIRContext context(registry);
  EXPECT_NE(context.getOrLoadDialect("quant"), nullptr);
}
