//===- Print.cpp - A comparison as tables and as JSON ---------------------===//

#include "qopt/Accuracy/Compare.h"

#include "qopt/Support/Names.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qopt;
using llvm::formatv;
namespace json = llvm::json;

std::vector<const LayerComparison *>
Comparison::getWorstLayers(size_t count) const {
  std::vector<const LayerComparison *> worst;
  for (const LayerComparison &layer : layers)
    if (layer.own && layer.own->noise > 0 && layer.own->signal > 0 &&
        layer.covered)
      worst.push_back(&layer);
  llvm::sort(worst, [](const LayerComparison *a, const LayerComparison *b) {
    return std::pair(a->getSqnr(*a->own), a) <
           std::pair(b->getSqnr(*b->own), b);
  });
  worst.resize(std::min(count, worst.size()));
  return worst;
}

static std::string formatDecibels(std::optional<double> sqnr) {
  return !sqnr                       ? "-"
         : *sqnr >= toDecibels(1, 0) ? "exact"
                                     : formatv("{0:f1}", *sqnr).str();
}

void Comparison::printOutputs(raw_ostream &os, bool isFull) const {
  auto printRow = [&](std::array<std::string, 9> cells) {
    os << formatv("{0,8} {1,8} {2,9} ", cells[0], cells[1], cells[2]);
    if (isFull)
      os << formatv("{0,9} {1,7} {2,8} {3,7} ", cells[3], cells[4], cells[5],
                    cells[6]);
    os << formatv("{0,9}  {1}\n", cells[7], cells[8]);
  };
  printRow({"SQNR dB", "field dB", "MAE", "MSE", "PEIR", "cosine", "top-5",
            "agreement", "output"});
  std::vector<std::string> names = shortenNames(
      llvm::map_to_vector(outputs, std::mem_fn(&OutputComparison::name)));
  for (auto [output, name] : llvm::zip_equal(outputs, names)) {
    auto formatShare = [](double share, bool isMeant) {
      return isMeant ? formatv("{0:P1}", share).str() : "-";
    };
    const ErrorSums &error = output.error;
    printRow({formatDecibels(output.judgedSqnr),
              formatDecibels(output.worstFieldSqnr),
              formatv("{0:e2}", error.getMae()),
              formatv("{0:e2}", error.getMse()),
              formatv("{0:f4}", error.getPeir()),
              formatv("{0:f5}", error.getCosine()),
              formatShare(output.top5Agreement,
                          !output.isDecided && output.width > 5),
              formatShare(output.top1Agreement,
                          output.isDecided || output.width > 1),
              name + (output.isDecided && output.judgedSqnr
                          ? " (SQNR of the values that decide it)"
                          : "")});
  }
  for (auto [output, name] : llvm::zip_equal(outputs, names))
    if (output.accuracy)
      os << formatv("Top-1 accuracy: {0:P2} -> {1:P2}  {2}\n",
                    *output.referenceAccuracy, *output.accuracy, name);
}

void Comparison::printLayers(raw_ostream &os) const {
  constexpr const char *kRow = "{0,8} {1,8} {2,8} {3,11}  {4,-8} {5,-18} {6}\n";
  os << formatv(kRow, "own dB", "total dB", "clipped", "MACs", "type", "op",
                "layer");
  std::vector<std::string> names = shortenNames(
      llvm::map_to_vector(layers, std::mem_fn(&LayerComparison::name)));
  for (auto [layer, name] : llvm::zip_equal(layers, names))
    os << formatv(kRow,
                  layer.own ? formatDecibels(layer.getSqnr(*layer.own)) : "-",
                  formatDecibels(layer.getSqnr(layer.accumulated)),
                  formatv("{0:P2}", layer.clippedShare), layer.macs, layer.type,
                  layer.op, name);
}

static json::Object toJson(const ErrorSums &error,
                           std::optional<double> judged) {
  return json::Object{
      {"judged_sqnr_db", judged},   {"sqnr_db", error.getSqnr()},
      {"mae", error.getMae()},      {"mse", error.getMse()},
      {"mape", error.getMape()},    {"peir", error.getPeir()},
      {"cosine", error.getCosine()}};
}

static json::Value toJson(Interval range) {
  return json::Array{range.min, range.max};
}

json::Value Comparison::toJson() const {
  json::Array outputList, layerList;
  for (const OutputComparison &output : outputs) {
    json::Object entry = ::toJson(output.error, output.judgedSqnr);
    entry["name"] = json::fixUTF8(output.name);
    entry["worst_field_sqnr_db"] = output.worstFieldSqnr;
    entry["is_decision"] = output.isDecided;
    entry["width"] = output.width;
    entry["top1_agreement"] = output.top1Agreement;
    entry["top5_agreement"] = output.top5Agreement;
    entry["reference_accuracy"] = output.referenceAccuracy;
    entry["accuracy"] = output.accuracy;
    outputList.push_back(std::move(entry));
  }
  for (const LayerComparison &layer : layers)
    layerList.push_back(json::Object{
        {"name", json::fixUTF8(layer.name)},
        {"op", layer.op},
        {"type", layer.type},
        {"macs", layer.macs},
        {"seconds", layer.seconds},
        {"accumulated",
         ::toJson(layer.accumulated, layer.getSqnr(layer.accumulated))},
        {"own", layer.own ? json::Value(
                                ::toJson(*layer.own, layer.getSqnr(*layer.own)))
                          : nullptr},
        {"range", ::toJson(layer.range)},
        {"covered", layer.covered ? ::toJson(*layer.covered) : nullptr},
        {"clipped_share", layer.clippedShare},
        {"histogram", layer.histogram}});
  json::Object macsByType;
  for (const auto &[type, count] : macs)
    macsByType[type] = count;
  return json::Object{{"samples", samples},
                      {"outputs", std::move(outputList)},
                      {"layers", std::move(layerList)},
                      {"macs", std::move(macsByType)}};
}

void Comparison::printHtml(raw_ostream &os, StringRef title) const {
  static constexpr StringLiteral kPage =
#include "Report.html.inc"
      ;
  json::Value data = toJson();
  (*data.getAsObject())["title"] = json::fixUTF8(title);
  auto [before, after] = kPage.split("{{data}}");
  os << before;
  // No name may close the script element that holds the data.
  for (char c : formatv("{0}", data).str()) {
    if (c == '<')
      os << "\\u003c";
    else
      os << c;
  }
  os << after;
}
