//===- Link.cpp - Libraries and programs from objects ---------------------===//

#include "qopt/Codegen/Compile.h"

#include "qopt/Support/ScratchFile.h"

#include "lld/Common/Driver.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/MemoryBuffer.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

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

Expected<std::string> mlir::qopt::link(ArrayRef<StringRef> objects,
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
  SmallVector<const char *> arguments{"ld.lld", "--threads=1", "-o",
                                      output->getPath().c_str()};
  append_range(arguments, flags);
  for (const ScratchFile &file : files)
    arguments.push_back(file.getPath().c_str());

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string messages;
  raw_string_ostream os(messages);
  if (lld::lldMain(arguments, os, os, {{lld::Gnu, &lld::elf::link}}).retCode)
    return createStringError("cannot link: " + StringRef(messages).trim());
  auto linked = MemoryBuffer::getFile(output->getPath());
  if (!linked)
    return createFileError(output->getPath(), linked.getError());
  return (*linked)->getBuffer().str();
}
