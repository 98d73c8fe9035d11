//===- StageGraph.cpp - The stages and buffers of a block -----------------===//

#include "Plan/StageGraph.h"

#include "Emit/IntakeStage.h"
#include "Emit/WinogradStage.h"
#include "Plan/CostModel.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;
using kernel::ScheduleAttr;

static constexpr Layout kPlain, kPlanar = {.block = 1};

/// Pixels of a multiple of this many channels start on a word.
static constexpr int64_t kWordChannels = 4;

static ScheduleAttr getSchedule(const Layer &layer) {
  return layer.op->getAttrOfType<ScheduleAttr>(ScheduleAttr::kAttrName);
}

StageGraph::StageGraph(Block &block, KernelLibrary &library)
    : layers(findLayers(block, library.target.core)), library(library) {
  llvm::erase_if(layers,
                 [](const Layer &layer) { return !getSchedule(layer); });
  for (const Layer &layer : layers)
    imageUses.insert_range(layer.getImageUses());
  DenseMap<Operation *, Resampling> resamplings;
  for (Operation &op : block)
    if (std::optional<Resampling> resampling = Resampling::get(&op);
        resampling && !library.target.core.macs.empty()) {
      imageUses.insert_range(resampling->imageUses);
      resamplings[resampling->ops.back()] = *resampling;
    }

  auto layer = layers.begin();
  for (Operation &op : block) {
    if (layer != layers.end() && layer->result.getDefiningOp() == &op) {
      addLayer(*layer);
      addOtherUsers(layer->result, layer->op->getLoc());
      ops.push_back(layer->op);
      llvm::append_range(ops, layer++->fused);
    } else if (auto found = resamplings.find(&op); found != resamplings.end()) {
      const Resampling &resampling = found->second;
      Layout written = getWrittenLayout(resampling.getImage());
      Buffer &input =
          require(resampling.getImage(),
                  written.block || written.isPadded() ? kPlain : written,
                  op.getLoc(), &op);
      add(createResampleStage(library, resampling, input,
                              define(op.getResult(0), kPlain)),
          &op);
      addOtherUsers(op.getResult(0), op.getLoc());
      llvm::append_range(ops, resampling.ops);
    }
  }
}

/// Gives `result` a plain copy if any op that is no stage reads it.
void StageGraph::addOtherUsers(Value result, Location loc) {
  Operation *firstUser = nullptr;
  for (OpOperand &use : result.getUses())
    if (Operation *ancestor =
            result.getParentBlock()->findAncestorOpInBlock(*use.getOwner());
        !imageUses.contains(&use) &&
        (!firstUser || ancestor->isBeforeInBlock(firstUser)))
      firstUser = ancestor;
  if (!firstUser)
    return;
  Buffer &plain = require(result, kPlain, loc, result.getDefiningOp());
  // The user may be part of a layer, which must not join this one's chain.
  nodes[writers.at(&plain)].firstUser = firstUser->getPrevNode();
}

Buffer &StageGraph::define(Value value, Layout layout) {
  Buffer &buffer =
      buffers.emplace_back(value, layout, library.target.core.byteLanes);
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

/// Returns null unless `value` can be computed from planes as it is needed.
Buffer *StageGraph::takeIn(Value value, Layout layout, Operation *anchor) {
  const Core &core = library.target.core;
  std::optional<Intake> intake =
      Intake::get(value, [&](Value each) { return copies.contains(each); });
  if (!intake || core.isMicrocontroller || layout.multiple > 1)
    return nullptr;
  Buffer &planes = buffers.emplace_back(
      intake->source, cast<ShapedType>(value.getType()).getShape(), kPlain,
      core.byteLanes);
  planes.tensor = intake->source;
  llvm::append_range(ops, intake->ops);
  Buffer &image = define(value, layout);
  add(createIntakeStage(library, *intake, planes, image), anchor);
  nodes.back().isStaging = true;
  return &image;
}

Buffer &StageGraph::require(Value value, Layout layout, Location loc,
                            Operation *anchor) {
  if (Buffer *image = takeIn(value, layout, anchor))
    return *image;
  if (!copies.contains(value))
    define(value, kPlain).tensor = value;
  for (Buffer *copy : copies[value])
    if (copy->layout == layout)
      return *copy;
  Buffer &written = *copies[value].front();
  Buffer &source = layout.isPlain() || !written.layout.block
                       ? written
                       : require(value, kPlain, loc, anchor);
  return add(createCopyStage(library, loc, source, define(value, layout)),
             anchor);
}

Layout StageGraph::getWrittenLayout(Value value) {
  return copies.contains(value) ? copies[value].front()->layout : kPlain;
}

/// Returns `layout` with room for the padding of `reader`.
static Layout addPadding(Layout layout, const Layer &reader) {
  layout.left = reader.columns.offset;
  layout.right = reader.columns.getOverhang();
  layout.top = reader.rows.offset;
  layout.bottom = reader.rows.getOverhang();
  layout.padding = layout.isPadded() ? reader.inputZeroPoint : 0;
  return layout;
}

/// Returns what the channels of each pixel that `layer` reads must be a
/// multiple of. A strided load of a matrix needs aligned pixels.
static int64_t getPixelMultiple(const Layer &layer, const Core &core) {
  ScheduleAttr schedule = getSchedule(layer);
  if (!schedule || schedule.getMethod() != Method::Matrix ||
      !core.vectors.hasStridedAccess ||
      (layer.groups > 1 && !layer.isChannelwise()) ||
      foldsColumns(layer, Method::Matrix, core))
    return 1;
  return getStepDepth(Method::Matrix, core);
}

Layout StageGraph::chooseLayout(const Layer &layer) const {
  const Core &core = library.target.core;
  ScheduleAttr schedule = getSchedule(layer);
  int64_t block = schedule.getBlock();
  auto user =
      layer.result.hasOneUse() && imageUses.contains(&*layer.result.use_begin())
          ? dyn_cast<kernel::ConvOp>(*layer.result.user_begin())
          : nullptr;
  if (int64_t multiple = user ? getPixelMultiple(Layer(user), core) : 1;
      !block && multiple > 1)
    return {.multiple = multiple};
  if (!core.isMicrocontroller || schedule.getMethod() == Method::Sum ||
      !llvm::all_of(layer.result.getUses(),
                    [&](OpOperand &use) { return imageUses.contains(&use); }))
    return {.block = block, .isUnsigned = block > 1 && core.hasUnsignedDot};

  // A sole reader gets its padding without a copy.
  Layout layout = {.multiple = kWordChannels};
  if (user)
    if (Layer reader(user); !foldsColumns(
            reader, getSchedule(reader).getMethod(), library.target.core))
      return addPadding(layout, reader);
  return layout;
}

/// Returns an input on which `layer` has no edges, and updates `layer` for it.
Buffer &StageGraph::getPaddedInput(Layer &layer, Method method) {
  const Core &core = library.target.core;
  Value input = layer.op.getInput();
  Layout layout = addPadding(getWrittenLayout(input), layer);
  layer = layer.withStoredPadding();
  size_t first = nodes.size();
  bool isInner = method == Method::Inner;
  bool hasPatches = isInner && readsPatches(layer, core);
  bool overreads = hasPatches ||
                   (isInner ? layer.depth % findInnerMac(layer, core)->depth
                            : method == Method::Partial &&
                                  layer.inputs % getSchedule(layer).getLanes());
  // A plain buffer may be the caller's, and has no room for that.
  if (overreads && layout.isPlain())
    layout.right = 1;

  Buffer *buffer = &require(input, layout, layer);
  buffer->isOverread |= overreads;
  if (hasPatches) {
    Layer pointwise = layer.onPatches();
    int64_t shape[] = {layer.batch, layer.rows.output, layer.columns.output,
                       pointwise.depth};
    Buffer &patches = buffers.emplace_back(
        input, shape, Layout{.multiple = kWordChannels}, core.byteLanes);
    buffer = &add(createPatchStage(library, layer, *buffer, patches),
                  layer.result.getDefiningOp());
    layer = pointwise;
  }
  for (Node &node : llvm::drop_begin(nodes, first))
    node.isStaging = true;
  return *buffer;
}

/// Returns the input that `method` reads, and updates `layer` for it.
Buffer &StageGraph::getInput(Layer &layer, Method method) {
  Value input = layer.op.getInput();
  if (method == Method::Planar)
    return require(input, kPlanar, layer);
  if (foldsColumns(layer, method, library.target.core)) {
    Axis columns = layer.columns;
    layer = layer.foldColumns();
    // Even without padding, the copy gives the last tap room to read past.
    return require(input,
                   {.isUnsigned = method == Method::Dot &&
                                  library.target.core.hasUnsignedDot,
                    .left = columns.offset,
                    .right = std::max<int64_t>(columns.getOverhang(), 1),
                    .padding = layer.inputZeroPoint},
                   layer);
  }
  if (library.target.core.isMicrocontroller && method != Method::Sum)
    return getPaddedInput(layer, method);
  Layout written = getWrittenLayout(input);
  const Core &core = library.target.core;
  int64_t multiple = getPixelMultiple(layer, core);
  // A step loads its channels as adjacent bytes, so no block may cut one.
  int64_t depth = getStepDepth(method, core);
  bool canRead = written.isPlanar() ? method == Method::Sum ||
                                          (layer.groups == 1 && depth == 1)
                                    : written.block % depth == 0;
  bool isAligned = written.block || multiple == 1;
  return require(input,
                 canRead && isAligned ? written : Layout{.multiple = multiple},
                 layer);
}

Buffer &StageGraph::addWinogradInput(const Layer &layer, Buffer &input) {
  int64_t shape[] = {layer.batch, (layer.rows.output + 1) / 2,
                     (layer.columns.output + 1) / 2,
                     kWinogradTerms * kWinogradFactorBytes * layer.depth};
  Buffer &factors = buffers.emplace_back(input.value, shape,
                                         Layout{.multiple = kWordChannels},
                                         library.target.core.byteLanes);
  add(createWinogradInputStage(library, layer, input, factors),
      layer.result.getDefiningOp());
  nodes.back().isStaging = true;
  return factors;
}

void StageGraph::addLayer(Layer layer) {
  ScheduleAttr schedule = getSchedule(layer);
  Method method = schedule.getMethod();
  SmallVector<Buffer *> inputs = {&getInput(layer, method)};
  if (Value residual = layer.residual) {
    Layout layout = getWrittenLayout(residual);
    if (layout.isPlanar() != (method == Method::Planar))
      layout = layout.isPlanar() ? kPlain : kPlanar;
    inputs.push_back(&require(residual, layout, layer));
  }
  if (method == Method::Winograd)
    inputs[0] = &addWinogradInput(layer, *inputs[0]);
  Buffer &output = define(layer.result, chooseLayout(layer));
  // No vector of channels runs past a pixel that is whole words.
  output.isOverread =
      output.layout.multiple == 1 || !library.target.core.isMicrocontroller;

  std::unique_ptr<Stage> stage;
  if (method == Method::Sum)
    stage = createSumStage(library, layer, *inputs[0], output);
  else if (method == Method::Planar)
    stage = createPlanarStage(library, layer, schedule, inputs, output);
  else if (method == Method::Inner)
    stage = createInnerStage(library, layer, schedule, inputs, output);
  else if (method == Method::Winograd)
    stage = createWinogradStage(library, layer, schedule, inputs, output);
  else if (layer.isChannelwise())
    stage = createDepthwiseStage(library, layer, schedule, inputs, output);
  else
    stage = createMatrixVectorStage(library, layer, schedule, inputs, output);
  if (!stage)
    stage = createDenseStage(library, layer, schedule, inputs, output);
  add(std::move(stage), layer.result.getDefiningOp());
}
