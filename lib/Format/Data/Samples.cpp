//===- Samples.cpp - Samples from images and raw files --------------------===//

#include "qopt/Format/Samples.h"

#include "Image.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace mlir::qopt;

using Paths = std::vector<std::string>;

static uint64_t countBytes(const TensorSpec &input) {
  return countElements(input.shape) * getByteWidth(input.type);
}

namespace {

/// Each sample is the bytes of its files, which hold the inputs in order.
class RawSamples final : public SampleSource {
public:
  RawSamples(std::vector<Paths> files, ArrayRef<TensorSpec> inputs)
      : files(std::move(files)), inputs(inputs) {}

  size_t size() const override { return files.size(); }

  Expected<Sample> read(size_t index) const override {
    const Paths &paths = files[index];
    size_t inputsPerFile = paths.size() == 1 ? inputs.size() : 1;
    Sample sample;
    for (const std::string &path : paths) {
      ErrorOr<std::unique_ptr<MemoryBuffer>> file = MemoryBuffer::getFile(path);
      if (!file)
        return createFileError(path, file.getError());
      auto held = ArrayRef(inputs).slice(sample.size(), inputsPerFile);
      uint64_t expected = sum_of(map_range(held, countBytes));
      if ((*file)->getBufferSize() != expected)
        return createFileError(
            path, createStringError("expected " + Twine(expected) +
                                    " bytes, but got " +
                                    Twine((*file)->getBufferSize())));
      const char *next = (*file)->getBufferStart();
      for (const TensorSpec &input : held) {
        Array &array = sample.emplace_back(input.type, input.shape);
        std::copy_n(next, array.getNumBytes(), array.data());
        next += array.getNumBytes();
      }
    }
    return sample;
  }

private:
  std::vector<Paths> files;
  SmallVector<TensorSpec, 1> inputs;
};

class ImageSamples final : public SampleSource {
public:
  ImageSamples(Paths files, TensorSpec input, ImageOptions options)
      : files(std::move(files)), input(std::move(input)),
        options(std::move(options)) {}

  size_t size() const override { return files.size(); }

  Expected<Sample> read(size_t index) const override {
    Expected<Array> array = readImage(files[index], input, options);
    if (!array)
      return createFileError(files[index], array.takeError());
    return Sample{std::move(*array)};
  }

private:
  Paths files;
  TensorSpec input;
  ImageOptions options;
};

} // namespace

static bool isImagePath(StringRef path) {
  return is_contained({".jpg", ".jpeg", ".png"},
                      sys::path::extension(path).lower());
}

static Expected<std::unique_ptr<SampleSource>>
openImages(Paths files, ArrayRef<TensorSpec> inputs,
           const ImageOptions &options) {
  if (inputs.size() != 1)
    return createStringError("images serve a model with one input, not " +
                             Twine(inputs.size()));
  return std::make_unique<ImageSamples>(std::move(files), inputs[0], options);
}

/// Takes a folder's images if it has any, and else its files of one sample's
/// size. Whatever else lies there is passed over.
static Expected<std::unique_ptr<SampleSource>>
openFolder(StringRef folder, ArrayRef<TensorSpec> inputs,
           const ImageOptions &options) {
  uint64_t sampleBytes = sum_of(map_range(inputs, countBytes));
  Paths images;
  std::vector<Paths> raw;
  std::error_code code;
  for (sys::fs::recursive_directory_iterator
           entry(folder, code, /*follow_symlinks=*/false),
       end;
       entry != end && !code; entry.increment(code)) {
    const std::string &path = entry->path();
    sys::fs::file_status status;
    if (sys::path::filename(path).starts_with("."))
      entry.no_push();
    else if (sys::fs::status(path, status) || !is_regular_file(status))
      continue;
    else if (isImagePath(path))
      images.push_back(path);
    else if (status.getSize() == sampleBytes)
      raw.push_back({path});
  }
  if (code)
    return errorCodeToError(code);
  sort(images);
  sort(raw);
  if (!images.empty())
    return openImages(std::move(images), inputs, options);
  if (raw.empty())
    return createStringError("found no JPEG or PNG image, and no raw file of " +
                             Twine(sampleBytes) + " bytes");
  return std::make_unique<RawSamples>(std::move(raw), inputs);
}

/// Each line names one raw file for each input, or one for all. A relative name
/// is looked up beside the list, and then in the working directory.
static Expected<std::unique_ptr<SampleSource>>
openList(StringRef list, ArrayRef<TensorSpec> inputs) {
  ErrorOr<std::unique_ptr<MemoryBuffer>> file = MemoryBuffer::getFile(list);
  if (!file)
    return errorCodeToError(file.getError());
  StringRef text = (*file)->getBuffer();
  if (text.contains('\0'))
    return createStringError("expected a .npy or .npz file, a folder, or a "
                             "text file that lists raw files");
  text.consume_front("\xEF\xBB\xBF");

  auto resolve = [&](StringRef name) {
    SmallString<128> beside = sys::path::parent_path(list);
    sys::path::append(beside, name);
    return std::string(sys::path::is_relative(name) && sys::fs::exists(beside)
                           ? beside.str()
                           : name);
  };
  std::vector<Paths> samples;
  size_t number = 0;
  for (StringRef line : split(text, '\n')) {
    ++number;
    line = line.trim();
    if (line.empty())
      continue;
    SmallVector<StringRef> names;
    if (inputs.size() == 1 || sys::fs::exists(resolve(line)))
      names.push_back(line);
    else
      SplitString(line, names);
    if (names.size() != 1 && names.size() != inputs.size())
      return createStringError("line " + Twine(number) + " names " +
                               Twine(names.size()) + " files for " +
                               Twine(inputs.size()) + " inputs");
    append_range(samples.emplace_back(), map_range(names, resolve));
  }
  if (samples.empty())
    return createStringError("the list names no file");
  return std::make_unique<RawSamples>(std::move(samples), inputs);
}

Expected<std::unique_ptr<SampleSource>>
mlir::qopt::openSamples(StringRef path, ArrayRef<TensorSpec> inputs,
                        const ImageOptions &images) {
  auto namingPath = [&](Expected<std::unique_ptr<SampleSource>> source)
      -> Expected<std::unique_ptr<SampleSource>> {
    if (!source)
      return createFileError(path, source.takeError());
    return source;
  };
  if (sys::fs::is_directory(path))
    return namingPath(openFolder(path, inputs, images));
  if (isImagePath(path))
    return namingPath(openImages({path.str()}, inputs, images));
  if (!path.ends_with_insensitive(".npy") &&
      !path.ends_with_insensitive(".npz"))
    return namingPath(openList(path, inputs));

  Expected<LazyArrays> arrays = openNumPy(path);
  if (!arrays)
    return arrays.takeError();
  return namingPath(bindArrays(std::move(*arrays), inputs));
}
