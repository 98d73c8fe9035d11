//===- ImportRecurrent.cpp - RNN, GRU and LSTM ----------------------------===//

// Each becomes a loop. The product with the inputs of all steps comes before
// it, as one layer that can be quantized.

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

namespace {
/// One direction of a recurrent layer.
struct Cell {
  Tensor activate(size_t function, Tensor x) const;
  /// Returns the share of the gates in `[first, first + count)`.
  Tensor take(Tensor all, int64_t axis, int64_t first,
              int64_t count = 1) const {
    return all.slice(axis, first * size, (first + count) * size);
  }

  Node &n;
  int64_t direction, size;
  Tensor weights, bias;
  /// The activations of all directions, and where those of this one begin.
  ArrayRef<StringRef> functions;
  size_t firstFunction;
};

struct Kind {
  int64_t gates, states;
  ArrayRef<StringRef> functions;
  /// Returns the next states from the input's share of the gates.
  Tensors (*step)(const Cell &, Tensor input, ArrayRef<Tensor> states);
};
} // namespace

Tensor Cell::activate(size_t function, Tensor x) const {
  if (n.has("clip"))
    x = clamp(x, -n.getFloat("clip"), n.getFloat("clip"));
  // The earlier functions use up their parameters.
  SmallVector<float> allAlphas = n.getFloats("activation_alpha"),
                     allBetas = n.getFloats("activation_beta");
  ArrayRef<float> alphas = allAlphas, betas = allBetas;
  Tensor y;
  for (StringRef name : functions.take_front(firstFunction + function + 1))
    y = onnx::activate(name, x, alphas, betas);
  return y;
}

static Tensors stepRnn(const Cell &c, Tensor input, ArrayRef<Tensor> states) {
  return {c.activate(0, input + applyDense(states[0], c.weights, c.bias))};
}

static Tensors stepGru(const Cell &c, Tensor input, ArrayRef<Tensor> states) {
  auto recur = [&](Tensor state, int64_t first, int64_t count) {
    return applyDense(state, c.take(c.weights, 0, first, count),
                      c.take(c.bias, 0, first, count));
  };
  Tensor old = states[0];
  Tensor gates = c.activate(0, c.take(input, 1, 0, 2) + recur(old, 0, 2));
  Tensor update = c.take(gates, 1, 0), reset = c.take(gates, 1, 1);
  Tensor fresh =
      c.activate(1, c.take(input, 1, 2) + (c.n.getInt("linear_before_reset", 0)
                                               ? reset * recur(old, 2, 1)
                                               : recur(reset * old, 2, 1)));
  return {(1 - update) * fresh + update * old};
}

static Tensors stepLstm(const Cell &c, Tensor input, ArrayRef<Tensor> states) {
  enum { Input, Output, Forget, Candidate };
  Tensor sums = input + applyDense(states[0], c.weights, c.bias);
  auto open = [&](int gate, Tensor memory) {
    Tensor sum = c.take(sums, 1, gate);
    if (Tensor peepholes = c.n.find(7))
      sum = sum + memory * c.take(peepholes.gather(c.direction, 0), 0, gate);
    return c.activate(0, sum);
  };
  Tensor admitted = open(Input, states[1]);
  Tensor retained =
      c.n.getInt("input_forget", 0) ? 1 - admitted : open(Forget, states[1]);
  Tensor memory = retained * states[1] +
                  admitted * c.activate(1, c.take(sums, 1, Candidate));
  return {open(Output, memory) * c.activate(2, memory), memory};
}

/// Returns the last states and then all outputs of one direction.
static Tensors runDirection(const Kind &kind, const Cell &cell, Tensor x,
                            Tensors states, bool isReversed) {
  Node &n = cell.n;
  Dim steps = x.dim(0);
  auto step = [&](Tensor index, ArrayRef<Tensor> old) {
    Tensor time = isReversed ? Term(steps - 1) - index : index;
    Tensors next = kind.step(cell, x.gather(time, 0), old);
    next.push_back(next.front());
    // Beyond its length, a sequence keeps its states and gives zeros.
    if (Tensor lengths = n.find(4)) {
      Tensor isWithin = time < lengths.toIndex().unsqueeze(1);
      for (auto [i, value] : llvm::enumerate(next))
        value =
            select(isWithin, value, i < old.size() ? Term(old[i]) : Term(0));
    }
    return next;
  };
  Tensors results = buildLoop(n.b, steps, states, step);
  if (isReversed && !results.empty())
    results.back() = results.back().apply<ReverseOp>(n.b.ints(0));
  return results;
}

static Tensors importRecurrent(Node &n, const Kind &kind) {
  GraphBuilder &b = n.b;
  StringRef direction =
      n.getChoice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = direction == "bidirectional" ? 2 : 1;
  int64_t size = n[2].extent(2), width = kind.gates * size;
  bool isBatchFirst = n.getInt("layout", 0);
  auto orient = [&](Tensor x) { return isBatchFirst ? x.moveAxis(0, 1) : x; };
  Tensor x = orient(n[0]);
  SmallVector<StringRef> functions = n.getStrings("activations");
  if (functions.empty())
    for (int i = 0; i < directions; ++i)
      llvm::append_range(functions, kind.functions);
  if (!b.require(x.rank() == 3 && n.getInt("hidden_size", size) == size &&
                     n[1].extent(0) == directions && n[1].extent(1) == width &&
                     n[2].extent(0) == directions && n[2].extent(1) == width &&
                     functions.size() >= directions * kind.functions.size(),
                 "has weights or activations that do not fit its size and "
                 "directions"))
    return {};

  SmallVector<Tensors> outputs(1 + kind.states);
  for (int64_t i : llvm::seq(directions)) {
    Tensor biases =
        n.find(3) ? n[3].gather(i, 0) : b.fill(Dim(2 * width), b.real(0));
    Cell cell{n,
              i,
              size,
              n[2].gather(i, 0),
              biases.slice(0, width, INT32_MAX),
              functions,
              i * kind.functions.size()};
    Tensors states;
    for (int64_t input : llvm::seq<int64_t>(5, 5 + kind.states))
      states.push_back(n.find(input) ? orient(n[input]).gather(i, 0)
                                     : b.fill({x.dim(1), size}, b.real(0)));
    Tensors results = runDirection(
        kind, cell, applyDense(x, n[1].gather(i, 0), biases.slice(0, 0, width)),
        states, /*isReversed=*/i == 1 || direction == "reverse");
    if (b.hasFailed())
      return {};
    outputs[0].push_back(results.pop_back_val().unsqueeze(1));
    for (auto [parts, state] : llvm::zip(llvm::drop_begin(outputs), results))
      parts.push_back(state.unsqueeze(0));
  }
  Tensor all = concatenate(outputs[0], 1);
  Tensors results{isBatchFirst ? all.moveAxis(2, 0) : all};
  for (const Tensors &parts : llvm::drop_begin(outputs))
    results.push_back(orient(concatenate(parts, 0)));
  return results;
}

static constexpr Operator kRecurrentOperators[] = {
    {"GRU",
     [](Node &n) {
       return importRecurrent(n, {3, 1, {"Sigmoid", "Tanh"}, stepGru});
     }},
    {"LSTM",
     [](Node &n) {
       return importRecurrent(n, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, stepLstm});
     }},
    {"RNN",
     [](Node &n) { return importRecurrent(n, {1, 1, {"Tanh"}, stepRnn}); }},
};

ArrayRef<Operator> onnx::getRecurrentOperators() { return kRecurrentOperators; }
