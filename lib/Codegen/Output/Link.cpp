//===- Link.cpp - Libraries and programs from objects ---------------------===//

#include "qopt/Codegen/Compile.h"

#include "qopt/Codegen/Target.h"
#include "qopt/Support/ScratchFile.h"

#include "lld/Common/Driver.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/TargetParser/Triple.h"

#include <mutex>

LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(macho)

using namespace llvm;
using mlir::qopt::ScratchFile;

Expected<std::string> mlir::qopt::createArchive(const CompiledModel &model) {
  std::string name = model.interface.prefix + ".o";
  NewArchiveMember member(MemoryBufferRef(model.code, name));
  auto archive = writeArchiveToBuffer(member, SymtabWritingMode::NormalSymtab,
                                      member.detectKindFromObject(),
                                      /*Deterministic=*/true, /*Thin=*/false);
  if (!archive)
    return archive.takeError();
  return (*archive)->getBuffer().str();
}

/// `name` picks the kind of linker.
static Expected<std::string> runLinker(const char *name,
                                       ArrayRef<StringRef> objects,
                                       ArrayRef<const char *> flags) {
  std::vector<ScratchFile> files;
  for (StringRef object : objects) {
    Expected<ScratchFile> file = ScratchFile::create(object);
    if (!file)
      return file.takeError();
    files.push_back(std::move(*file));
  }
  Expected<ScratchFile> output = ScratchFile::create();
  if (!output)
    return output.takeError();
  SmallVector<const char *> arguments{name, "--threads=1", "-o",
                                      output->getPath().c_str()};
  append_range(arguments, flags);
  for (const ScratchFile &file : files)
    arguments.push_back(file.getPath().c_str());

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string messages;
  raw_string_ostream os(messages);
  if (lld::lldMain(
          arguments, os, os,
          {{lld::Gnu, &lld::elf::link}, {lld::Darwin, &lld::macho::link}})
          .retCode)
    return createStringError("cannot link: " + StringRef(messages).trim());
  auto linked = MemoryBuffer::getFile(output->getPath());
  if (!linked)
    return createFileError(output->getPath(), linked.getError());
  return (*linked)->getBuffer().str();
}

Expected<std::string> mlir::qopt::link(ArrayRef<StringRef> objects,
                                       ArrayRef<const char *> flags) {
  return runLinker("ld.lld", objects, flags);
}

/// Stands in for the system library, which every dylib must name.
constexpr const char *kSystemStub = R"(--- !tapi-tbd
tbd-version: 4
targets: [ {0} ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ {0} ]
    symbols: [ _bzero, ___bzero, _memcpy, _memmove, _memset, dyld_stub_binder ]
...
)";

static Expected<std::string> createDylib(StringRef object, const Triple &triple,
                                         StringRef fileName) {
  const char *arch = triple.isAArch64() ? "arm64" : "x86_64";
  const char *platform = triple.isMacOSX() ? "macos" : "ios";
  VersionTuple version = triple.getiOSVersion();
  if (triple.isMacOSX())
    triple.getMacOSXVersion(version);
  std::string oldest =
      std::max(version, triple.getMinimumSupportedOSVersion()).getAsString();
  std::string name = ("@rpath/" + fileName).str();
  std::string stub = formatv(kSystemStub, Twine(arch) + "-" + platform);
  return runLinker("ld64.lld", {object, stub},
                   {"-dylib", "-arch", arch, "-platform_version", platform,
                    oldest.c_str(), oldest.c_str(), "-install_name",
                    name.c_str()});
}

Expected<std::string>
mlir::qopt::createSharedLibrary(const CompiledModel &model,
                                StringRef fileName) {
  Triple triple = getTriple(model.target);
  if (fileName.ends_with(".dylib")) {
    if (!triple.isMacOSX() &&
        !(triple.getOS() == Triple::IOS && !triple.hasEnvironment()))
      return createStringError("only macOS and iOS devices have .dylib files");
    return createDylib(model.code, triple, fileName);
  }
  if (!triple.isOSBinFormatELF())
    return createStringError("only ELF targets have .so files");
  std::string soname = ("-soname=" + fileName).str();
  SmallVector<const char *> flags = {"-shared", "--eh-frame-hdr",
                                     soname.c_str()};
  // Newer 64-bit devices have pages of 16 KB.
  if (triple.isAndroid() && triple.isArch64Bit())
    flags.push_back("-zmax-page-size=16384");
  return link(StringRef(model.code), flags);
}
