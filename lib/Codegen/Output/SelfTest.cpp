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
   with the model's object. A freestanding program defines two functions. */

#include "{2}"

#if __STDC_HOSTED__
#include <stdio.h>
#include <time.h>
static void {0}_test_print(const char *text) {{ fputs(text, stdout); }
static uint32_t {0}_test_microseconds(void) {{
  return (uint32_t)((uint64_t)clock() * 1000000 / CLOCKS_PER_SEC);
}
#else
void {0}_test_print(const char *text);
uint32_t {0}_test_microseconds(void);
#endif

static _Alignas(64) unsigned char arena[{1}_ARENA_BYTES];

static void print(const char *before, uint32_t number, const char *after) {{
  char digits[11], *first = digits + 10;
  *first = 0;
  do
    *--first = (char)('0' + number % 10);
  while (number /= 10);
  {0}_test_print(before);
  {0}_test_print(first);
  {0}_test_print(after);
}

/* Integers must be identical. */
#define COMPARE_INTEGERS(index, size)                                        \
  do {{                                                                       \
    int same = 1;                                                            \
    for (size_t i = 0; i != size; i++)                                       \
      same &= output##index.bytes[i] == expected##index.bytes[i];            \
    print("output ", index, same ? ": ok\n" : ": WRONG\n");                  \
    failures += !same;                                                       \
  } while (0)

/* A sum of floats depends on its order, so these must agree to 60 dB. */
#define COMPARE_FLOATS(index, count)                                         \
  do {{                                                                       \
    double signal = 0, noise = 0;                                            \
    for (size_t i = 0; i != count; i++) {{                                    \
      double got = output##index.values[i], want = expected##index.values[i]; \
      if (want - want == 0)                                                  \
        signal += want * want;                                               \
      if (got != want && (got == got || want == want))                       \
        noise += (got - want) * (got - want);                                \
    }                                                                        \
    int same = noise <= signal * 1e-6;                                       \
    print("output ", index, same ? ": ok\n" : ": WRONG\n");                  \
    failures += !same;                                                       \
  } while (0)
)";

constexpr const char *kMain = R"(
int main(void) {{
  static const void *const inputs[] = {{{1}NULL};
  static void *const outputs[] = {{{2}NULL};
  int failures = 0;
  if ({0}_init(arena) || {0}_run(inputs, outputs, arena)) {{
    {0}_test_print("the model was built for another CPU or vector length\n");
    return 1;
  }
{3}
  for (uint32_t runs = 1;; runs *= 2) {{
    uint32_t start = {0}_test_microseconds();
    for (uint32_t run = 0; run < runs; run++)
      {0}_run(inputs, outputs, arena);
    uint32_t time = {0}_test_microseconds() - start;
    if (time >= 200000 || runs >= 1 << 22) {{
      print("", time / runs, ".");
      print("", time % runs * 10 / runs, " us for each of ");
      print("", runs, " runs\n");
      return failures != 0;
    }
  }
}
)";

/// Returns a type that holds `array`. Its values are given as bytes, since C
/// has no literal for NaN.
static std::string getUnion(const Array &array) {
  return formatv(
      "union {{ unsigned char bytes[{0}]; {1} values[{0} / sizeof({1})]; }",
      llvm::alignTo(array.getNumBytes() + 1, 8), getCType(array.getType()));
}

static void printConstant(raw_ostream &os, const Twine &name,
                          const Array &array) {
  os << "\nstatic const " << getUnion(array) << " " << name << " = {{";
  for (size_t index : llvm::seq(array.getNumBytes()))
    os << (index % 18 ? "" : "\n  ") << unsigned(uint8_t(array.data()[index]))
       << ",";
  os << "0}};\n";
}

std::string qopt::createSelfTest(StringRef prefix, StringRef headerName,
                                 ArrayRef<Array> inputs,
                                 ArrayRef<Array> outputs) {
  std::string text, inputList, outputList, checks;
  llvm::raw_string_ostream os(text);
  os << formatv(kOpening, prefix, prefix.upper(), headerName);
  for (auto [index, array] : llvm::enumerate(inputs)) {
    printConstant(os, "input" + Twine(index), array);
    inputList += formatv("&input{0}, ", index);
  }
  for (auto [index, array] : llvm::enumerate(outputs)) {
    printConstant(os, "expected" + Twine(index), array);
    os << "static " << getUnion(array) << " output" << index << ";\n";
    outputList += formatv("&output{0}, ", index);
    if (isFloat(array.getType()) || isComplex(array.getType()))
      checks += formatv("  COMPARE_FLOATS({0}, {1});\n", index,
                        array.getNumElements() *
                            (isComplex(array.getType()) ? 2 : 1));
    else
      checks += formatv("  COMPARE_INTEGERS({0}, {1});\n", index,
                        array.getNumBytes());
  }
  os << formatv(kMain, prefix, inputList, outputList, checks);
  return text;
}
