//===- Compare.cpp - qopt compare -----------------------------------------===//

#include "Quantize.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qopt;

/// Reads integers from a text file, a .npy file, or an array of a .npz file:
/// the only one, or that called "y" or "labels".
static llvm::Expected<std::vector<int64_t>> readLabels(StringRef path) {
  auto fail = [&](const Twine &message) {
    return llvm::createFileError(path, llvm::createStringError(message));
  };
  if (!llvm::is_contained({".npy", ".npz"},
                          llvm::sys::path::extension(path).lower())) {
    auto file = llvm::MemoryBuffer::getFile(path);
    if (!file)
      return llvm::createFileError(path, file.getError());
    StringRef text = (*file)->getBuffer();
    text.consume_front("\xEF\xBB\xBF");
    SmallVector<StringRef> words;
    llvm::SplitString(text, words);
    std::vector<int64_t> labels;
    for (StringRef word : words)
      if (word.getAsInteger(10, labels.emplace_back()))
        return fail("the label '" + word.take_front(40) +
                    "' is not an integer");
    return labels;
  }

  llvm::Expected<LazyArrays> arrays = openNumPy(path);
  if (!arrays)
    return arrays.takeError();
  for (const std::unique_ptr<LazyArray> &array : *arrays) {
    if (arrays->size() > 1 && array->name != "y" && array->name != "labels")
      continue;
    llvm::Expected<Array> labels = array->readAll();
    if (labels)
      labels = labels->convertTo(ElementType::Int64);
    if (!labels)
      return llvm::createFileError(path, labels.takeError());
    return labels->getValues<int64_t>().vec();
  }
  return fail("expected one array, or one called 'y' or 'labels'");
}

namespace {
struct CompareCommand : Command {
  CompareCommand()
      : Command("compare", "Measure the error of a model against another") {}

  LogicalResult run(MLIRContext *context) override {
    if (!data.isGiven())
      return report(context, "--data must name the samples");
    OwningOpRef<ModuleOp> reference = loadModel(context, referencePath);
    OwningOpRef<ModuleOp> actual =
        reference ? loadModel(context, actualPath) : nullptr;
    ComparisonOptions options;
    options.work = getWorkOptions(threads, inputShapes);
    if (!actual ||
        (!labels.empty() &&
         failed(report(context, readLabels(labels).moveInto(options.labels)))))
      return failure();
    FailureOr<Comparison> comparison =
        compareModels(*reference, *actual, data, options);
    if (failed(comparison))
      return failure();

    if (!reportPath.empty()) {
      if (failed(timeLayers(*comparison, *actual, inputShapes)))
        return failure();
      std::string page;
      llvm::raw_string_ostream os(page);
      comparison->printHtml(os, (llvm::sys::path::filename(actualPath) +
                                 " against " +
                                 llvm::sys::path::filename(referencePath))
                                    .str());
      if (failed(writeAll(context, {{reportPath, page}})))
        return failure();
    }
    if (json) {
      llvm::outs() << llvm::formatv("{0:2}\n", comparison->toJson());
      return success();
    }
    comparison->printLayers(llvm::outs());
    comparison->printOutputs(llvm::outs() << "\n");
    return success();
  }

  ModelArgument referencePath{*this, "<reference model>"};
  ModelArgument actualPath{*this, "<model>"};
  DataFlags data{*this, "data"};
  cl::opt<std::string> labels{
      "labels", cl::sub(*this), cl::value_desc("file"),
      cl::desc("The class of each sample: .npy, .npz or text")};
  cl::opt<bool> json{"json", cl::sub(*this),
                     cl::desc("Print JSON, not tables")};
  cl::opt<std::string> reportPath{
      "report", cl::sub(*this), cl::value_desc("file.html"),
      cl::desc("Also write a page that shows the error of each layer")};
  cl::list<std::string> inputShapes{
      "input-shape", cl::sub(*this), cl::value_desc("name=1x224x224x3"),
      cl::desc("The shape of a dynamic input in the samples")};
  cl::opt<unsigned> threads{
      "threads", cl::sub(*this), cl::value_desc("count"),
      cl::desc("Samples to run at once (default: all cores)")};
};
} // namespace

static CompareCommand command;
