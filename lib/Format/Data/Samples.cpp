//===- Samples.cpp - Samples from images and raw files --------------------===//

#include "qopt/Format/Samples.h"

#include "Bitmap.h"
#include "Image.h"

#include "qopt/Support/Input.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/StringSaver.h"

using namespace llvm;
using namespace mlir::qopt;

using Paths = std::vector<std::string>;

static bool isDynamic(const TensorSpec &input) {
  return is_contained(input.shape, -1);
}

static uint64_t countBytes(const TensorSpec &input) {
  return isDynamic(input)
             ? 0
             : countElements(input.shape) * getByteWidth(input.type);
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
    if (any_of(inputs, isDynamic))
      return createStringError("a raw file does not say what its shape is");
    Sample sample;
    for (const std::string &path : paths) {
      Expected<std::unique_ptr<MemoryBuffer>> file = readFile(path);
      if (!file)
        return file.takeError();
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
  ImageSamples(Paths files, TensorSpec input, int64_t shorterSide)
      : files(std::move(files)), input(std::move(input)),
        shorterSide(shorterSide) {}

  bool holdsPixels(size_t) const override { return true; }
  size_t size() const override { return files.size(); }

  Expected<Sample> read(size_t index) const override {
    Expected<std::unique_ptr<MemoryBuffer>> file = readFile(files[index]);
    if (!file)
      return file.takeError();
    Expected<Array> array = readImage((*file)->getBuffer(), input, shorterSide);
    if (!array)
      return createFileError(files[index], array.takeError());
    return Sample{std::move(*array)};
  }

private:
  Paths files;
  TensorSpec input;
  int64_t shorterSide;
};

} // namespace

static bool hasExtension(StringRef path, StringRef extensions) {
  return is_contained(split(extensions, ' '),
                      sys::path::extension(path).lower());
}

/// A camera's raw file may pass for a TIFF file, but only its preview would be
/// read.
static bool isForeignImagePath(StringRef path) {
  return hasExtension(path, ".heic .heif .hif .avif .jxl .jp2 .j2k .exr .hdr "
                            ".psd .tga .pbm .pgm .ppm .pnm .qoi .dcm "
                            ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2");
}

static bool isImagePath(StringRef path) {
  return hasExtension(path, ".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff "
                            ".gif") ||
         isForeignImagePath(path);
}

/// A downloaded image may have any name.
static bool startsAsImage(StringRef path, uint64_t size) {
  auto start = MemoryBuffer::getFileSlice(path, std::min<uint64_t>(size, 16),
                                          /*Offset=*/0);
  return start && Bitmap::recognize((*start)->getBuffer());
}

static Expected<std::unique_ptr<SampleSource>>
openImages(Paths files, ArrayRef<TensorSpec> inputs,
           const ImageOptions &options) {
  if (inputs.size() != 1)
    return createStringError("images serve a model with one input, not " +
                             Twine(inputs.size()));
  if (auto foreign = find_if(files, isForeignImagePath); foreign != files.end())
    return createStringError("cannot read images such as '" + *foreign +
                             "'; convert them to " + kImageFormats);
  TensorSpec input = inputs[0];
  if (isDynamic(input)) {
    Expected<std::unique_ptr<MemoryBuffer>> first = readFile(files[0]);
    if (Error error =
            first ? fitShapeToImage(input, (*first)->getBuffer(), options.size)
                  : first.takeError())
      return error;
  }
  return std::make_unique<ImageSamples>(std::move(files), input, options.size);
}

/// Takes a folder's images or its files of one sample's size, whichever are
/// more. Whatever else lies there is passed over.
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
    // A broken link with the name of an image is an error once it is read.
    bool isBroken = !!sys::fs::status(path, status);
    bool isFile = is_regular_file(status);
    if (sys::path::filename(path).starts_with("."))
      entry.no_push();
    else if (isFile && !isImagePath(path) && status.getSize() == sampleBytes)
      raw.push_back({path});
    else if (isImagePath(path)
                 ? isFile || isBroken
                 : isFile && startsAsImage(path, status.getSize()))
      images.push_back(path);
  }
  if (code)
    return errorCodeToError(code);
  sort(images);
  sort(raw);
  if (images.size() > raw.size())
    return openImages(std::move(images), inputs, options);
  if (raw.empty())
    return createStringError("found no " + kImageFormats +
                             " image, and no raw file of " +
                             Twine(sampleBytes) + " bytes");
  if (images.size() == raw.size())
    return createStringError("found as many images as raw files, such as '" +
                             images[0] + "' and '" + raw[0][0] +
                             "'; keep one kind, or name the files in a list");
  return std::make_unique<RawSamples>(std::move(raw), inputs);
}

/// Looks `name` up beside `list` and then in the working directory, also with
/// the slashes of Windows turned round.
static std::string resolve(StringRef name, StringRef list) {
  for (const std::string &spelling :
       {name.str(),
        sys::path::convert_to_slash(name, sys::path::Style::windows)}) {
    SmallString<128> beside = sys::path::parent_path(list);
    sys::path::append(beside, spelling);
    if (sys::path::is_relative(spelling) && sys::fs::exists(beside))
      return std::string(beside);
    if (sys::fs::exists(spelling))
      return spelling;
  }
  return name.str();
}

/// A line is one name, or several, which need quotes if they have spaces.
static Paths splitLine(StringRef line, StringRef list, size_t inputs) {
  Paths whole = {resolve(line, list)};
  if (sys::fs::exists(whole[0]) || (inputs == 1 && !line.starts_with('"')))
    return whole;
  BumpPtrAllocator allocator;
  StringSaver saver(allocator);
  SmallVector<StringRef> names;
  cl::TokenizeWindowsCommandLineNoCopy(line, saver, names);
  Paths paths;
  for (StringRef name : names)
    paths.push_back(resolve(name, list));
  return paths;
}

/// Each line names an image, or one raw file for each input or for all.
static Expected<std::unique_ptr<SampleSource>>
openList(StringRef list, StringRef text, ArrayRef<TensorSpec> inputs,
         const ImageOptions &options) {
  if (text.contains('\0'))
    return createStringError("expected a .npy or .npz file, a folder, or a "
                             "text file that lists raw files or images");
  std::vector<Paths> samples;
  Paths images;
  size_t number = 0;
  for (StringRef line : split(text, '\n')) {
    ++number;
    if (line.trim().empty())
      continue;
    const Paths &paths =
        samples.emplace_back(splitLine(line.trim(), list, inputs.size()));
    if (paths.size() != 1 && paths.size() != inputs.size())
      return createStringError("line " + Twine(number) + " names " +
                               Twine(paths.size()) + " files for " +
                               Twine(inputs.size()) + " inputs");
    if (paths.size() == 1 && isImagePath(paths[0]))
      images.push_back(paths[0]);
  }
  if (samples.empty())
    return createStringError("the list names no file");
  if (images.size() == samples.size())
    return openImages(std::move(images), inputs, options);
  return std::make_unique<RawSamples>(std::move(samples), inputs);
}

static bool isNumPyPath(StringRef path) {
  return hasExtension(path, ".npy .npz");
}

Expected<std::unique_ptr<SampleSource>>
mlir::qopt::openSamples(StringRef path, ArrayRef<TensorSpec> inputs,
                        const ImageOptions &images) {
  if (ImageOptions plain{.size = images.size};
      images.mean != plain.mean || images.deviation != plain.deviation)
    return openPixels(
        [&](ArrayRef<TensorSpec> pixels) {
          return openSamples(path, pixels, plain);
        },
        inputs, images);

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
  if (!isNumPyPath(path)) {
    Expected<std::string> text = readTextFile(path);
    if (!text)
      return text.takeError();
    return namingPath(openList(path, *text, inputs, images));
  }

  if (images.size > 0)
    return namingPath(
        createStringError("image-size cuts image files, not arrays"));
  Expected<LazyArrays> arrays = openNumPy(path);
  if (!arrays)
    return arrays.takeError();
  return namingPath(bindArrays(std::move(*arrays), inputs));
}

static Expected<std::vector<int64_t>> readIntegers(StringRef path) {
  auto fail = [&](const Twine &message) {
    return createFileError(path, createStringError(message));
  };
  if (!isNumPyPath(path)) {
    Expected<std::string> text = readTextFile(path);
    if (!text)
      return text.takeError();
    SmallVector<StringRef> words;
    SplitString(*text, words);
    std::vector<int64_t> labels;
    for (StringRef word : words)
      if (word.getAsInteger(10, labels.emplace_back()))
        return fail("the label '" + word.take_front(40) +
                    "' is not an integer");
    return labels;
  }

  Expected<LazyArrays> arrays = openNumPy(path);
  if (!arrays)
    return arrays.takeError();
  for (const std::unique_ptr<LazyArray> &array : *arrays) {
    if (arrays->size() > 1 && array->name != "y" && array->name != "labels")
      continue;
    Expected<Array> labels = array->readAll();
    if (labels)
      labels = labels->convertTo(ElementType::Int64);
    if (!labels)
      return createFileError(path, labels.takeError());
    return labels->getValues<int64_t>().vec();
  }
  return fail("expected one array, or one called 'y' or 'labels'");
}

Expected<std::vector<int64_t>> mlir::qopt::readLabels(StringRef path) {
  Expected<std::vector<int64_t>> labels = readIntegers(path);
  if (labels && labels->empty())
    return createFileError(path, createStringError("there are no labels"));
  return labels;
}
