//===- StageGraph.cpp - The stages and buffers of a block -----------------===//

#include "Plan/StageGraph.h"

#include "Plan/CostModel.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;
using kernel::ScheduleAttr;

static constexpr Layout kPlain, kPlanar = {.block = 1};

static ScheduleAttr getSchedule(const Layer &layer) {
  return layer.op->getAttrOfType<ScheduleAttr>(ScheduleAttr::kAttrName);
}

StageGraph::StageGraph(Block &block, KernelLibrary &library)
    : layers(findLayers(block)), library(library) {
  llvm::erase_if(layers,
                 [](const Layer &layer) { return !getSchedule(layer); });
  for (const Layer &layer : layers) {
    tiledOps.insert(layer.op);
    tiledOps.insert_range(layer.fused);
  }
  for (const Layer &layer : layers) {
    addLayer(layer);
    Operation *firstUser = nullptr;
    for (Operation *user : layer.result.getUsers())
      if (Operation *ancestor = block.findAncestorOpInBlock(*user);
          !tiledOps.contains(user) &&
          (!firstUser || ancestor->isBeforeInBlock(firstUser)))
        firstUser = ancestor;
    if (firstUser) {
      Buffer &plain = require(layer.result, kPlain, layer);
      nodes[writers.at(&plain)].firstUser = firstUser;
    }
  }
}

Buffer &StageGraph::define(Value value, Layout layout) {
  Buffer &buffer =
      buffers.emplace_back(value, layout, library.target.table.byteLanes);
  copies[value].push_back(&buffer);
  return buffer;
}

Buffer &StageGraph::add(std::unique_ptr<Stage> stage, Operation *anchor) {
  for (Buffer *input : stage->inputs)
    if (auto writer = writers.find(input); writer != writers.end())
      nodes[writer->second].lastReader = nodes.size();
  Buffer &output = stage->output;
  writers[&output] = nodes.size();
  nodes.push_back({std::move(stage), anchor, nodes.size()});
  return output;
}

Buffer &StageGraph::require(Value value, Layout layout, const Layer &reader) {
  if (!copies.contains(value))
    define(value, kPlain).tensor = value;
  for (Buffer *copy : copies[value])
    if (copy->layout == layout)
      return *copy;
  Buffer &source = layout.isPlain() ? *copies[value].front()
                                    : require(value, kPlain, reader);
  return add(createCopyStage(library, reader.op->getLoc(), source,
                             define(value, layout)),
             reader.result.getDefiningOp());
}

Buffer &StageGraph::getInput(const Layer &layer, ScheduleAttr schedule) {
  Value input = kernel::ConvOp(layer.op).getInput();
  Method method = schedule.getMethod();
  if (method == Method::Planar)
    return require(input, kPlanar, layer);
  if (foldsColumns(layer, method)) {
    const Axis &columns = layer.columns;
    int64_t reach = columns.getExtent(columns.output) - columns.offset;
    // Even without padding, the copy gives the last tap room to read past.
    return require(input,
                   {.isUnsigned = method == Method::Dot &&
                                  library.target.table.hasUnsignedDot,
                    .left = columns.offset,
                    .right = std::max<int64_t>(reach - columns.input, 1),
                    .padding = layer.inputZeroPoint},
                   layer);
  }
  Layout written =
      copies.contains(input) ? copies[input].front()->layout : kPlain;
  bool readsPlanes =
      method == Method::Sum || (layer.groups == 1 && getStepDepth(method) == 1);
  return require(input, written.isPlanar() && !readsPlanes ? kPlain : written,
                 layer);
}

void StageGraph::addLayer(const Layer &layer) {
  ScheduleAttr schedule = getSchedule(layer);
  Method method = schedule.getMethod();
  SmallVector<Buffer *> inputs = {&getInput(layer, schedule)};
  if (Value residual = layer.residual) {
    Layout layout =
        copies.contains(residual) ? copies[residual].front()->layout : kPlain;
    if (layout.isPlanar() != (method == Method::Planar))
      layout = layout.isPlanar() ? kPlain : kPlanar;
    inputs.push_back(&require(residual, layout, layer));
  }
  int64_t block = schedule.getBlock();
  Buffer &output =
      define(layer.result,
             {.block = block,
              .isUnsigned = block > 1 && library.target.table.hasUnsignedDot});

  std::unique_ptr<Stage> stage;
  if (method == Method::Sum)
    stage = createSumStage(library, layer, *inputs[0], output);
  else if (method == Method::Planar)
    stage = createPlanarStage(library, layer, schedule, inputs, output);
  else if (layer.isChannelwise())
    stage = createDepthwiseStage(library, layer, schedule, inputs, output);
  else
    stage = createMatrixVectorStage(library, layer, schedule, inputs, output);
  if (!stage)
    stage = createDenseStage(
        library, foldsColumns(layer, method) ? layer.foldColumns() : layer,
        schedule, inputs, output);
  add(std::move(stage), layer.result.getDefiningOp());
}
