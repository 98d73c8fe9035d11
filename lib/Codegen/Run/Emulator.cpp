//===- Emulator.cpp - Run foreign code under QEMU -------------------------===//

// The model is linked with a small freestanding program, so that neither a
// cross compiler nor a foreign C library is needed. For each sample it reads a
// record of inputs from standard input, and writes a record of outputs.

#include "qopt/Codegen/Emulator.h"

#include "qopt/Codegen/Target.h"
#include "qopt/Support/ScratchFile.h"

#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/TargetParser/RISCVISAInfo.h"

#include <csignal>
#include <sys/prctl.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::qopt;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;

/// The part of the program that is the same for all models. {0} is the integer
/// type of a register, {1} the system call and {2} its registers. RISC-V and
/// AArch64 number their system calls alike.
constexpr const char *kRuntime = R"(
define internal {0} @syscall({0} %number, {0} %a, ptr %b, {0} %c) {{
  %result = call {0} asm sideeffect "{1}", "{2},~{{memory}"
      ({0} %number, {0} %a, ptr %b, {0} %c)
  ret {0} %result
}

define internal void @quit({0} %status) {{
  call {0} @syscall({0} 93, {0} %status, ptr null, {0} 0)
  unreachable
}

; Reads (63) or writes (64) all of a buffer.
define internal void @transfer({0} %number, {0} %file, ptr %data, {0} %size) {{
entry:
  br label %test
test:
  %done = phi {0} [0, %entry], [%next, %step]
  %left = sub {0} %size, %done
  %finished = icmp eq {0} %left, 0
  br i1 %finished, label %exit, label %step
step:
  %rest = getelementptr i8, ptr %data, {0} %done
  %count = call {0} @syscall({0} %number, {0} %file, ptr %rest, {0} %left)
  %next = add {0} %done, %count
  %failed = icmp sle {0} %count, 0
  br i1 %failed, label %fail, label %test
fail:
  call void @quit({0} 2)
  unreachable
exit:
  ret void
}

@memcpy = alias ptr (ptr, ptr, {0}), ptr @memmove

define ptr @memmove(ptr %to, ptr %from, {0} %size) {{
entry:
  %forward = icmp ult ptr %to, %from
  br label %test
test:
  %done = phi {0} [0, %entry], [%next, %step]
  %finished = icmp eq {0} %done, %size
  br i1 %finished, label %exit, label %step
step:
  %next = add {0} %done, 1
  %last = sub {0} %size, %next
  %index = select i1 %forward, {0} %done, {0} %last
  %source = getelementptr i8, ptr %from, {0} %index
  %target = getelementptr i8, ptr %to, {0} %index
  %byte = load i8, ptr %source
  store i8 %byte, ptr %target
  br label %test
exit:
  ret ptr %to
}

define ptr @memset(ptr %to, i32 %value, {0} %size) {{
entry:
  %byte = trunc i32 %value to i8
  br label %test
test:
  %done = phi {0} [0, %entry], [%next, %step]
  %finished = icmp eq {0} %done, %size
  br i1 %finished, label %exit, label %step
step:
  %next = add {0} %done, 1
  %target = getelementptr i8, ptr %to, {0} %done
  store i8 %byte, ptr %target
  br label %test
exit:
  ret ptr %to
}
)";

/// {1} and {2} are the model's entry points, {3} the size of its arena, {4} the
/// number of samples, and {5} and {6} the sizes of the two records.
constexpr const char *kMain = R"(
@arena = internal global [{3} x i8] zeroinitializer, align 64
declare i32 @{1}(ptr)
declare i32 @{2}(ptr, ptr, ptr)

define void @_start() {{
entry:
  %status = call i32 @{1}(ptr @arena)
  %usable = icmp eq i32 %status, 0
  br i1 %usable, label %test, label %refuse
test:
  %done = phi i64 [0, %entry], [%next, %step]
  %finished = icmp eq i64 %done, {4}
  br i1 %finished, label %exit, label %step
step:
  call void @transfer({0} 63, {0} 0, ptr @input.record, {0} {5})
  call i32 @{2}(ptr @input.tensors, ptr @output.tensors, ptr @arena)
  call void @transfer({0} 64, {0} 1, ptr @output.record, {0} {6})
  %next = add i64 %done, 1
  br label %test
refuse:
  call void @quit({0} 3)
  unreachable
exit:
  call void @quit({0} 0)
  unreachable
}
)";
constexpr int kWrongVectorLength = 3;

namespace {
/// Tensors that follow each other, each aligned for any element type.
struct Record {
  explicit Record(ArrayRef<TensorSpec> tensors) {
    for (const TensorSpec &tensor : tensors) {
      offsets.push_back(bytes);
      bytes += llvm::alignTo(
          countElements(tensor.shape) * getByteWidth(tensor.type), 8);
    }
  }

  /// Returns the globals for the record and the addresses of its tensors.
  std::string declare(StringRef name) const {
    auto addresses = llvm::map_to_vector(offsets, [&](size_t offset) {
      return formatv("ptr getelementptr (i8, ptr @{0}.record, i64 {1})", name,
                     offset)
          .str();
    });
    return formatv(
        "@{0}.record = internal global [{1} x i8] zeroinitializer, align 8\n"
        "@{0}.tensors = internal constant [{2} x ptr] [{3}]\n",
        name, bytes, offsets.size(), llvm::join(addresses, ", "));
  }

  SmallVector<size_t> offsets;
  size_t bytes = 0;
};
} // namespace

std::string qopt::getFeaturesToAvoid(kernel::TargetAttr target) {
  constexpr StringLiteral kKnown[] = {
      "i",   "m",     "a",        "f",     "d",     "c",
      "v",   "zicsr", "zifencei", "zmmul", "zaamo", "zalrsc",
      "zca", "zcd",   "zcf",      "zba",   "zbb",   "zbs"};
  std::string list;
  if (getTriple(target).isRISCV())
    for (StringRef name : llvm::split(target.getFeatures(), ','))
      if (name.consume_front("+") && !llvm::is_contained(kKnown, name) &&
          !name.starts_with("zve") && !name.starts_with("zvl") &&
          llvm::RISCVISAInfo::isSupportedExtensionFeature(name))
        list += (",-" + name).str();
  return list;
}

static Expected<std::string> buildProgram(const CompiledModel &model,
                                          size_t signature, size_t samples,
                                          const Record &inputs,
                                          const Record &outputs) {
  llvm::Triple triple = getTriple(model.target);
  StringRef word = triple.isArch64Bit() ? "i64" : "i32";
  std::string text =
      triple.isRISCV()
          ? formatv(kRuntime, word, "ecall", "={x10},{x17},{x10},{x11},{x12}")
                .str()
          : formatv(kRuntime, word, "svc #0", "={x0},{x8},{x0},{x1},{x2}")
                .str();
  text +=
      formatv(kMain, word, model.interface.prefix + "_init",
              model.interface.getEntryNames()[signature],
              model.interface.arenaBytes, samples, inputs.bytes, outputs.bytes);
  text += inputs.declare("input") + outputs.declare("output");

  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> module =
      llvm::parseAssemblyString(text, diagnostic, context);
  if (!module)
    return createStringError(diagnostic.getMessage());
  Expected<std::string> object =
      emitCode(*module, model.target, CodeFormat::Object);
  if (!object)
    return object.takeError();
  return link({*object, model.code}, {"-static"});
}

static std::string getQemuCpu(kernel::TargetAttr target, unsigned vectorBits) {
  llvm::Triple triple = getTriple(target);
  if (!triple.isRISCV())
    return "max,pauth=off";
  // Ones in every lane that the specification leaves open expose code that
  // relies on such lanes.
  return formatv(
      "rv{0},v=true,vext_spec=v1.0,elen=64,vlen={1},zba=true,zbb=true,"
      "zbs=true,rvv_ta_all_1s=true,rvv_ma_all_1s=true",
      triple.getArchPointerBitWidth(),
      vectorBits ? vectorBits : std::max(Core::get(target).vectors.bits, 128u));
}

static Expected<std::string> packSamples(const SampleSource &samples,
                                         const Record &record) {
  std::string packed(samples.size() * record.bytes, '\0');
  for (size_t index : llvm::seq(samples.size())) {
    Expected<Sample> sample = samples.read(index);
    if (!sample)
      return sample.takeError();
    for (auto [array, offset] : llvm::zip_equal(*sample, record.offsets))
      std::copy_n(array.data(), array.getNumBytes(),
                  &packed[index * record.bytes + offset]);
  }
  return packed;
}

/// Runs `command` from the file `in` to the file `out`, and returns its status.
/// Unlike a child of `llvm::sys::ExecuteAndWait`, it dies with this process.
static Expected<int> execute(SmallVector<const char *> command, int in,
                             int out) {
  command.push_back(nullptr);
  pid_t parent = getpid();
  llvm::sys::ProcessInfo child;
  child.Pid = child.Process = fork();
  if (child.Pid < 0)
    return llvm::errorCodeToError(llvm::errnoAsErrorCode());
  if (child.Pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && dup2(in, STDIN_FILENO) >= 0 &&
        dup2(out, STDOUT_FILENO) >= 0)
      execv(command[0], const_cast<char **>(command.data()));
    _exit(126);
  }
  std::string message;
  int status = llvm::sys::Wait(child, std::nullopt, &message).ReturnCode;
  if (status < 0)
    return createStringError(message);
  return status;
}

Error qopt::emulate(const CompiledModel &model, size_t signature,
                    const SampleSource &samples, ArrayRef<Array> outputs,
                    unsigned vectorBits) {
  llvm::Triple triple = getTriple(model.target);
  if (!triple.isOSBinFormatELF() || !triple.isLittleEndian() ||
      !(triple.isRISCV() || triple.getArch() == llvm::Triple::aarch64))
    return createStringError("cannot run code for " + triple.str() +
                             "; only RISC-V and AArch64 ELF code is emulated");
  std::string name =
      ("qemu-" + llvm::Triple::getArchTypeName(triple.getArch())).str();
  llvm::ErrorOr<std::string> qemu = llvm::sys::findProgramByName(name);
  if (!qemu)
    return createStringError("running code for " + triple.str() + " needs " +
                             name +
                             " on the PATH (Debian's package qemu-user)");

  Record in(model.interface.signatures[signature].inputs);
  Record out(model.interface.signatures[signature].outputs);
  std::string program, packed;
  if (Error error = buildProgram(model, signature, samples.size(), in, out)
                        .moveInto(program))
    return error;
  if (Error error = packSamples(samples, in).moveInto(packed))
    return error;
  Expected<ScratchFile> programFile = ScratchFile::create(program);
  if (!programFile)
    return programFile.takeError();
  Expected<ScratchFile> inFile = ScratchFile::create(packed);
  if (!inFile)
    return inFile.takeError();
  // Writing zeros first finds a lack of room while it can still be named.
  Expected<ScratchFile> outFile =
      ScratchFile::create(std::string(samples.size() * out.bytes, '\0'));
  if (!outFile)
    return outFile.takeError();

  std::string cpu = getQemuCpu(model.target, vectorBits);
  Expected<int> status = execute(
      {qemu->c_str(), "-cpu", cpu.c_str(), programFile->getPath().c_str()},
      inFile->getDescriptor(), outFile->getDescriptor());
  if (!status)
    return createStringError(name + " failed: " + toString(status.takeError()));
  if (*status == kWrongVectorLength)
    return createStringError("the code was not built for vectors of " +
                             Twine(vectorBits) + " bits");
  if (*status != 0)
    return createStringError(name + " failed: status " + Twine(*status));

  auto results = llvm::MemoryBuffer::getFile(outFile->getPath());
  if (!results)
    return llvm::createFileError(outFile->getPath(), results.getError());
  for (size_t index : llvm::seq(samples.size()))
    for (auto [array, offset] : llvm::zip_equal(outputs, out.offsets))
      std::copy_n((*results)->getBufferStart() + index * out.bytes + offset,
                  array[index].getNumBytes(), array[index].data());
  return Error::success();
}
