//===- Passes.td - The passes that run a model on samples --*- tablegen -*-===//

#ifndef QOPT_ACCURACY_PASSES_TD
#define QOPT_ACCURACY_PASSES_TD

include "mlir/Pass/PassBase.td"

class SamplePass<string name, list<Option> own = []>
    : Pass<name, "::mlir::ModuleOp"> {
  let options = !listconcat([
    Option<"data", "data", "std::string", "",
           "The samples: a .npz or .npy file, a folder or a list">,
    Option<"scheme", "scheme", "std::string", "\"int8\"",
           "The scheme whose rules apply">,
    ListOption<"inputShapes", "input-shape", "std::string",
               "Shapes for dynamic inputs, each as NAME=1x224x224x3">,
    ListOption<"feedback", "feedback", "std::string",
               "States that the caller passes back, each as OUTPUT=INPUT">,
    Option<"threads", "threads", "unsigned", "0",
           "How many samples run at once; 0 for one on each core">,
  ], own);
}

def CalibratePass : SamplePass<"qopt-calibrate", [
    Option<"calibration", "calibration", "std::string", "",
           "minmax, percentile, sample-percentile, moving-average, mse or "
           "entropy; the scheme's by default">,
    ListOption<"statistics", "load-statistics", "std::string",
               "Saved statistics to merge with those of the data">]> {
  let summary = "Record the range of each tensor over samples";
  let description = [{
    Compiles the main function, runs each sample through it, and sets
    `qopt.range` and `qopt.ranges`. NaN and infinite values are left out; a
    tensor that holds a mask's or a pad's huge number gets `qopt.sentinel`, and
    so does one that would if a sample were masked.
  }];
}

def TrimRangesPass : Pass<"qopt-trim-ranges", "::mlir::ModuleOp"> {
  let summary = "Cut from ranges what later ops make irrelevant";
  let description = [{
    A sigmoid, a tanh, a clamp or a softmax tells apart only some of its input's
    values. An additive mask ahead of a softmax is raised to the least value
    that still masks, and a global average pool becomes a mean, whose scale is
    its own.
  }];
  let options = [
    Option<"scheme", "scheme", "std::string", "\"int8\"",
           "The scheme whose rules apply">,
  ];
}

def EqualizePass : SamplePass<"qopt-equalize"> {
  let summary = "Amplify quiet channels, so that they use more codes";
  let description = [{
    Scales channels in the layer that writes them and back in those that read
    them, through activations, pools, sums and joins. No channel grows beyond
    its tensor's range, so even a ReLU6 gives the same results on the samples.
    The name of a changed tensor ends in `/equalized`, or in `/standardized` if
    it lies between dense layers and its channels' offsets moved into their biases.
  }];
}

def ClipRangesPass : SamplePass<"qopt-clip-ranges"> {
  let summary = "Shorten the 8-bit ranges for which the outputs gain by it";
  let description = [{
    Sets `qopt.clip` where the finer steps gain more at the outputs than the
    clipped values lose, both on the samples used to search and on held-out ones.
  }];
}

def AddMarginsPass : SamplePass<"qopt-add-margins"> {
  let summary = "Extend ranges for the values that the next samples may have";
  let description = [{
    Estimates from the samples' extremes how often and how far a new sample will
    pass each end of a range, and moves the end to where clipping and rounding
    together cost least. This matters for small tensors and for few samples.
  }];
}

def RecoverWeightsPass : SamplePass<"qopt-recover-weights"> {
  let summary = "Round weights and correct biases to fit each layer's data";
  let description = [{
    Goes through the layers in order, on the inputs that the quantized layers
    before them give. Each gets the best on held-out samples of plain rounding,
    a corrected bias, and error-compensating rounding.
  }];
}

def WidenPass : SamplePass<"qopt-widen", [
    Option<"minSqnr", "min-sqnr", "double", "20",
           "The SQNR in dB that every field of every output is to keep">,
    Option<"recover", "recover", "bool", "true",
           "Also recover the weights, for the precisions chosen">]> {
  let summary = "Give the cheapest set of ops int16 or float, to meet a goal";
  let description = [{
    Changes `qopt.precision` until the real quantized model keeps the SQNR, with
    a margin, on held-out samples. An op that has a precision before this pass,
    other than the scheme's, keeps it.
  }];
}

#endif // QOPT_ACCURACY_PASSES_TD
