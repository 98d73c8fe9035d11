//===- LayerFit.cpp - Weights and biases fitted to a layer's data ---------===//

// With rounded inputs Z, exact results Y and float weights W, the codes Q are
// to minimize |Z Q' - Y|^2 + damping * |Q - W|^2. That is a ridge regression,
// which also makes up for errors of earlier layers, followed by rounding one
// column at a time and passing each error on to the columns that remain, as in
// GPTQ.

#include "LayerFit.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>

#include <numeric>

using namespace mlir::qopt;
using Eigen::Index;
using Matrix = Eigen::MatrixXf;
using Row = Eigen::RowVectorXf;
using RowMajor =
    Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Columns are solved this many at a time, which keeps the work linear in them.
static constexpr Index kBlock = 384;
/// Relative to the mean variance of the inputs. Few rows call for more.
static constexpr float kDampings[] = {0.003f, 0.05f, 1.0f};

namespace {

struct Block {
  /// Its columns, in the order of rising variance.
  std::vector<Index> columns;
  Matrix inputs, gram;
};

class Fitter {
public:
  explicit Fitter(const LayerProblem &problem);
  LayerSolution solve() const;

private:
  Eigen::VectorXf roundColumn(const Eigen::VectorXf &column) const;
  Matrix roundWithFeedback(float damping) const;
  Row correctBias(const Matrix &sums) const;
  Matrix activate(const Matrix &sums) const {
    return sums.cwiseMax(static_cast<float>(problem.bounds.min))
        .cwiseMin(static_cast<float>(problem.bounds.max));
  }

  const LayerProblem &problem;
  Index results, columns, rows, fitRows;
  Matrix weights, rounded, target;
  Row bias;
  /// What the float weights leave unexplained in the rows to fit, less its
  /// mean.
  Matrix residual;
  std::vector<Block> blocks;
};

} // namespace

static Matrix center(const Matrix &matrix) {
  return matrix.rowwise() - matrix.colwise().mean().eval();
}

Fitter::Fitter(const LayerProblem &problem)
    : problem(problem), results(std::ssize(problem.bias)),
      columns(std::ssize(problem.weights) / results),
      rows(std::ssize(problem.exact) / columns),
      fitRows(static_cast<Index>(problem.fitRows)) {
  auto view = [&](llvm::ArrayRef<float> values, Index count) {
    return Eigen::Map<const RowMajor>(values.data(), count, columns);
  };
  weights = view(problem.weights, results);
  rounded = view(problem.rounded, rows);
  bias = Eigen::Map<const Row>(problem.bias.data(), results);
  Matrix exact = view(problem.exact, rows);
  target = exact * weights.transpose();
  residual = center(target.topRows(fitRows) -
                    rounded.topRows(fitRows) * weights.transpose());
  target.rowwise() += bias;
  if (problem.keepsWeights)
    return;

  for (Index first = 0; first < columns; first += kBlock) {
    Index size = std::min(kBlock, columns - first);
    Matrix inputs = center(rounded.block(0, first, fitRows, size));
    Row variance = inputs.colwise().squaredNorm();
    Block &block = blocks.emplace_back();
    block.columns.resize(size);
    std::iota(block.columns.begin(), block.columns.end(), 0);
    std::sort(block.columns.begin(), block.columns.end(),
              [&](Index a, Index b) {
                return std::pair(variance[a], a) < std::pair(variance[b], b);
              });
    block.inputs = inputs(Eigen::all, block.columns);
    for (Index &column : block.columns)
      column += first;
    block.gram.setZero(size, size);
    block.gram.selfadjointView<Eigen::Lower>().rankUpdate(
        block.inputs.transpose());
  }
}

Eigen::VectorXf Fitter::roundColumn(const Eigen::VectorXf &column) const {
  Eigen::VectorXf result(results);
  for (Index i = 0; i < results; ++i) {
    QParam qparam = problem.qparams[i];
    result[i] = qparam.dequantize(problem.encoding.encode(column[i], qparam));
  }
  return result;
}

Matrix Fitter::roundWithFeedback(float damping) const {
  Matrix result(results, columns), left = residual;
  for (const Block &block : blocks) {
    Index size = std::ssize(block.columns);
    Matrix gram = block.gram;
    gram.diagonal().array() += damping * gram.diagonal().mean() + 1e-30f;
    Eigen::LLT<Matrix> cholesky(gram);
    const Matrix &factor = cholesky.matrixLLT();
    Matrix original = weights(Eigen::all, block.columns);
    Matrix ideal = original;
    if (cholesky.info() == Eigen::Success)
      ideal += cholesky.solve(block.inputs.transpose() * left).transpose();

    // With gram = L L', the error is |L' (ideal - chosen)|^2. Its last term has
    // one unknown, and each term before has one more.
    Matrix chosen(results, size), error(results, size);
    for (Index j = size - 1; j >= 0; --j) {
      Index done = size - 1 - j;
      Eigen::VectorXf wanted = ideal.col(j);
      if (cholesky.info() == Eigen::Success)
        wanted +=
            error.rightCols(done) * factor.col(j).tail(done) / factor(j, j);
      chosen.col(j) = roundColumn(wanted);
      error.col(j) = ideal.col(j) - chosen.col(j);
    }
    result(Eigen::all, block.columns) = chosen;
    if (&block != &blocks.back())
      left -= block.inputs * Matrix(chosen - original).transpose();
  }
  return result;
}

/// Returns the bias under which `sums` err least where the activation lets the
/// error through.
Row Fitter::correctBias(const Matrix &sums) const {
  Row corrected(results);
  for (Index i = 0; i < results; ++i) {
    auto exact = target.col(i).head(fitRows).array();
    auto error = (exact - sums.col(i).head(fitRows).array()).eval();
    float mean = error.mean();
    auto middle = (exact + (mean - error) / 2).eval();
    auto passes = (middle > static_cast<float>(problem.bounds.min) &&
                   middle < static_cast<float>(problem.bounds.max))
                      .cast<float>()
                      .eval();
    // A channel that is seldom active leans on the mean of all rows.
    constexpr float kPriorRows = 16;
    corrected[i] = ((error * passes).sum() + kPriorRows * mean) /
                   (passes.sum() + kPriorRows);
  }
  return corrected;
}

LayerSolution Fitter::solve() const {
  Index checked = rows > fitRows ? rows - fitRows : rows;
  Matrix expected = activate(target.bottomRows(checked));
  Matrix bestWeights;
  Row bestBias;
  double least = 0;
  auto consider = [&](const Matrix &candidate, const Matrix &sums,
                      const Row &shift) {
    double error =
        (activate(sums.bottomRows(checked).rowwise() + shift) - expected)
            .squaredNorm();
    if (bestWeights.size() == 0 || error < least) {
      least = error;
      bestWeights = candidate;
      bestBias = shift;
    }
  };

  Matrix candidate(results, columns);
  for (Index j = 0; j < columns; ++j)
    candidate.col(j) = roundColumn(weights.col(j));
  Matrix sums = rounded * candidate.transpose();
  consider(candidate, sums, bias);
  consider(candidate, sums, correctBias(sums));
  for (float damping : kDampings) {
    if (problem.keepsWeights || rows == fitRows)
      break;
    candidate = roundWithFeedback(damping);
    sums = rounded * candidate.transpose();
    consider(candidate, sums, correctBias(sums));
  }

  LayerSolution solution{{}, {bestBias.begin(), bestBias.end()}, least};
  for (Index i = 0; i < results; ++i)
    for (Index j = 0; j < columns; ++j)
      solution.codes.push_back(static_cast<int32_t>(
          problem.encoding.encode(bestWeights(i, j), problem.qparams[i])));
  return solution;
}

LayerSolution mlir::qopt::fitLayer(const LayerProblem &problem) {
  return Fitter(problem).solve();
}
