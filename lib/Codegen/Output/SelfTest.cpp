//===- SelfTest.cpp - A C program that checks a model ---------------------===//

#include "CSource.h"

#include "qopt/Codegen/Interface.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qopt;
using llvm::formatv;

// In these templates {0} is the prefix, and {1} is the prefix in capitals.

constexpr const char *kOpening =
    R"(/* Checks a model compiled by qopt on one stored sample, and times it. Link it
   with the model's object. Without clock(), define {1}_TEST_SECONDS() as a
   monotonic time in seconds. */

#include "{0}"

#include <stdio.h>
#include <string.h>

#ifndef {1}_TEST_SECONDS
#include <time.h>
#define {1}_TEST_SECONDS() ((double)clock() / CLOCKS_PER_SEC)
#endif

static _Alignas(64) unsigned char arena[{1}_ARENA_BYTES];

/* Integers must be identical. */
#define COMPARE_INTEGERS(index, size) \
  failures += report(index, memcmp(output##index, expected##index, size) == 0)

/* Sums of floats depend on their order, so these must agree to 60 dB. */
#define COMPARE_FLOATS(index, type, size)                                \
  do {{                                                                   \
    double signal = 0, noise = 0;                                        \
    for (size_t at = 0; at != size; at += sizeof(type)) {{                \
      type got, want;                                                    \
      memcpy(&got, output##index + at, sizeof got);                      \
      memcpy(&want, expected##index + at, sizeof want);                  \
      if (want - want == 0)                                              \
        signal += (double)want * want;                                   \
      if (got != want && (got == got || want == want))                   \
        noise += ((double)got - want) * ((double)got - want);            \
    }                                                                    \
    failures += report(index, noise <= signal * 1e-6);                   \
  } while (0)

static int report(int index, int matches) {{
  printf("output %d: %s\n", index, matches ? "ok" : "WRONG");
  return !matches;
}
)";

constexpr const char *kMain = R"(
int main(void) {{
  const void *inputs[] = {{{2}NULL};
  void *outputs[] = {{{3}NULL};
  int failures = 0;
  if ({0}_init(arena) || {0}_run(inputs, outputs, arena)) {{
    puts("the model was built for another vector length");
    return 1;
  }
{4}
  for (long runs = 1;; runs *= 2) {{
    double start = {1}_TEST_SECONDS(), seconds;
    for (long run = 0; run < runs; run++)
      {0}_run(inputs, outputs, arena);
    seconds = {1}_TEST_SECONDS() - start;
    if (seconds >= 0.25 || runs >= 1L << 24) {{
      printf("%.2f us for each of %ld runs\n", 1e6 * seconds / runs, runs);
      return failures != 0;
    }
  }
}
)";

/// Prints the elements of `array` as bytes, since C has no literal for NaN.
static void printBytes(raw_ostream &os, const Twine &name, const Array &array) {
  os << "\nstatic _Alignas(8) const unsigned char " << name << "[] = {";
  for (size_t index : llvm::seq(array.getNumBytes()))
    os << (index % 18 ? "" : "\n  ") << unsigned(uint8_t(array.data()[index]))
       << ",";
  os << "0};\n";
}

std::string qopt::createSelfTest(StringRef prefix, StringRef headerName,
                                 ArrayRef<Array> inputs,
                                 ArrayRef<Array> outputs) {
  std::string text, inputList, outputList, checks;
  llvm::raw_string_ostream os(text);
  os << formatv(kOpening, headerName, prefix.upper());
  for (auto [index, array] : llvm::enumerate(inputs)) {
    printBytes(os, "input" + Twine(index), array);
    inputList += formatv("input{0}, ", index);
  }
  for (auto [index, array] : llvm::enumerate(outputs)) {
    printBytes(os, "expected" + Twine(index), array);
    os << formatv(
        "static _Alignas(8) unsigned char output{0}[sizeof expected{0}];\n",
        index);
    outputList += formatv("output{0}, ", index);
    if (isFloat(array.getType()) || isComplex(array.getType()))
      checks += formatv("  COMPARE_FLOATS({0}, {1}, {2});\n", index,
                        getCType(array.getType()), array.getNumBytes());
    else
      checks += formatv("  COMPARE_INTEGERS({0}, {1});\n", index,
                        array.getNumBytes());
  }
  os << formatv(kMain, prefix, prefix.upper(), inputList, outputList, checks);
  return text;
}
