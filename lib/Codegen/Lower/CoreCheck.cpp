//===- CoreCheck.cpp - Whether the running core suits the code ------------===//

#include "Lower/CoreCheck.h"

#include "PassDetail.h"

#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QInt/Utils/Expr.h"

#include "llvm/TargetParser/Triple.h"

#include <map>

using namespace mlir;
using namespace mlir::qopt;

namespace {
enum Register { EAX, EBX, ECX, EDX };

/// Where `cpuid` reports a feature.
struct CpuidBit {
  StringLiteral feature;
  uint32_t leaf, subleaf;
  Register word;
  int bit;
};
} // namespace

/// The features that LLVM may draw on for generated code.
constexpr uint32_t kExtended = 0x80000001;
constexpr CpuidBit kCpuidBits[] = {
    {"sse3", 1, 0, ECX, 0},          {"ssse3", 1, 0, ECX, 9},
    {"fma", 1, 0, ECX, 12},          {"sse4.1", 1, 0, ECX, 19},
    {"sse4.2", 1, 0, ECX, 20},       {"movbe", 1, 0, ECX, 22},
    {"popcnt", 1, 0, ECX, 23},       {"avx", 1, 0, ECX, 28},
    {"f16c", 1, 0, ECX, 29},         {"bmi", 7, 0, EBX, 3},
    {"avx2", 7, 0, EBX, 5},          {"bmi2", 7, 0, EBX, 8},
    {"avx512f", 7, 0, EBX, 16},      {"avx512dq", 7, 0, EBX, 17},
    {"avx512ifma", 7, 0, EBX, 21},   {"avx512cd", 7, 0, EBX, 28},
    {"avx512bw", 7, 0, EBX, 30},     {"avx512vl", 7, 0, EBX, 31},
    {"avx512vbmi", 7, 0, ECX, 1},    {"avx512vbmi2", 7, 0, ECX, 6},
    {"gfni", 7, 0, ECX, 8},          {"avx512vnni", 7, 0, ECX, 11},
    {"avx512bitalg", 7, 0, ECX, 12}, {"avx512vpopcntdq", 7, 0, ECX, 14},
    {"avx512fp16", 7, 0, EDX, 23},   {"avxvnni", 7, 1, EAX, 4},
    {"avx512bf16", 7, 1, EAX, 5},    {"avxifma", 7, 1, EAX, 23},
    {"avxvnniint8", 7, 1, EDX, 4},   {"avxvnniint16", 7, 1, EDX, 10},
    {"avx10.1", 7, 1, EDX, 19},      {"egpr", 7, 1, EDX, 21},
    {"lzcnt", kExtended, 0, ECX, 5}, {"sse4a", kExtended, 0, ECX, 6},
    {"xop", kExtended, 0, ECX, 11},  {"fma4", kExtended, 0, ECX, 16},
    {"tbm", kExtended, 0, ECX, 21}};

static Value emitAssembly(ImplicitLocOpBuilder &b, Type result,
                          ValueRange operands, StringRef text,
                          StringRef constraints, bool hasSideEffects = false) {
  return LLVM::InlineAsmOp::create(b, result, operands, text, constraints,
                                   hasSideEffects, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, nullptr, nullptr)
      .getRes();
}

static Value checkX86(ImplicitLocOpBuilder &b, kernel::TargetAttr target) {
  Type word = b.getI32Type();
  auto constant = [&](uint32_t value) {
    return Expr::get(b, b.getLoc(), word, int32_t(value));
  };
  // A hypervisor traps each query, so none is made twice.
  std::map<std::pair<uint32_t, uint32_t>, Value> answers;
  auto query = [&](uint32_t leaf, uint32_t subleaf, Register index) {
    Value &answer = answers[{leaf, subleaf}];
    if (!answer)
      answer = emitAssembly(b,
                            LLVM::LLVMStructType::getLiteral(
                                b.getContext(), SmallVector<Type>(4, word)),
                            {constant(leaf), constant(subleaf)}, "cpuid",
                            "={ax},={bx},={cx},={dx},0,2");
    return Expr(b, b.getLoc(), LLVM::ExtractValueOp::create(b, answer, index));
  };

  Expr missing = constant(0);
  for (const CpuidBit &entry : kCpuidBits) {
    if (!target.hasFeature(entry.feature))
      continue;
    Expr bits = query(entry.leaf, entry.subleaf, entry.word);
    // A leaf past the last one repeats that.
    if (entry.leaf == 7)
      bits = bits.where(query(0, 0, EAX) >= 7, 0);
    missing = missing | ((bits ^ -1) & constant(1u << entry.bit));
  }
  if (answers.empty())
    return nullptr;
  if (!target.hasFeature("avx"))
    return missing.eq(0);

  // The system must also save the wide registers. macOS starts to save those of
  // AVX-512 only on their first use.
  constexpr int32_t kHasXgetbv = 1 << 27, kAVXState = 0x6, kAVX512State = 0xe6;
  int32_t state =
      target.hasFeature("avx512f") && !getTriple(target).isOSDarwin()
          ? kAVX512State
          : kAVXState;
  auto branch = scf::IfOp::create(
      b, b.getI1Type(), missing.eq(0) & (query(1, 0, ECX) & kHasXgetbv).ne(0),
      /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  Expr saved(b, b.getLoc(),
             emitAssembly(b, word, Value(constant(0)), "xgetbv",
                          "={ax},{cx},~{dx}", /*hasSideEffects=*/true));
  scf::YieldOp::create(b, Value((saved & state).eq(state)));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, Value(arith::ConstantIntOp::create(b, 0, 1)));
  return branch.getResult(0);
}

Value qopt::checkCore(ImplicitLocOpBuilder &b, func::FuncOp function,
                      kernel::TargetAttr target) {
  if (!target)
    return nullptr;
  llvm::Triple triple = getTriple(target);
  if (triple.isX86_64()) {
    // The check itself must run on any CPU.
    function->setAttr(
        "passthrough",
        b.getArrayAttr({b.getStrArrayAttr({"target-cpu", "x86-64"}),
                        b.getStrArrayAttr({"target-features", "+sse2"})}));
    return checkX86(b, target);
  }

  VectorUnit unit = Core::get(target).vectors;
  if (!unit.isScalable)
    return nullptr;
  // LLVM would fold `vscale`, since it knows what the code was built for.
  Type word = b.getIntegerType(triple.getArchPointerBitWidth());
  return arith::CmpIOp::create(
      b, unit.exactWidth ? arith::CmpIPredicate::eq : arith::CmpIPredicate::uge,
      emitAssembly(b, word, {}, "csrr $0, vlenb", "=r"),
      arith::ConstantIntOp::create(b, word, unit.bits / 8));
}
