// quantize MODEL SAMPLES OUTPUT: what `qopt quantize` does, through the C API.

#include "qopt-c/QOpt.h"

#include <stdio.h>
#include <string.h>

static MlirStringRef text(const char *string) {
  return mlirStringRefCreate(string, strlen(string));
}

static void print(MlirDiagnosticSeverity severity, MlirStringRef message,
                  void *stream) {
  fprintf(stream, "%.*s\n", (int)message.length, message.data);
}

int main(int argc, char **argv) {
  if (argc != 4)
    return 2;
  MlirContext context = qoptContextCreate(print, stderr);
  MlirModule model = qoptModelLoad(context, text(argv[1])), quantized = {0};
  QOptOption options[] = {{"calib", argv[2]}, {"method", "minmax"}};
  if (!mlirModuleIsNull(model))
    quantized = qoptQuantize(model, NULL, 2, options);
  bool saved =
      !mlirModuleIsNull(quantized) &&
      mlirLogicalResultIsSuccess(qoptModelSave(quantized, text(argv[3])));
  qoptModelDestroy(quantized);
  qoptModelDestroy(model);
  qoptContextDestroy(context);
  return !saved;
}
