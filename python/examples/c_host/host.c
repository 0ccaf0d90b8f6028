// Answers one request from a SavedModel through TensorFlow's C API, with no Python.
//
//   host LIBRARY MODEL SIGNATURE [NAME:SHAPE=VALUES]...
//   host libtftrt_ops.so model serving_default x:2x2=1,2,3,4 ids:3=0,1,0
//
// It prints the outputs and the plugins' run counts as JSON. docs/c-host.md says how to build it.
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "signature.h"
#include "tensorflow/c/c_api.h"

enum { kMaxRank = 8 };

static _Noreturn void Fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("host: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(1);
}

static void Check(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) Fail("%s", TF_Message(status));
}

static TF_Output FindTensor(TF_Graph* graph, const Port* port) {
  char node[sizeof port->tensor];
  strcpy(node, port->tensor);
  char* colon = strrchr(node, ':');
  if (colon) *colon = '\0';
  const TF_Output output = {TF_GraphOperationByName(graph, node), colon ? atoi(colon + 1) : 0};
  if (!output.oper) Fail("the graph has no tensor '%s' for %s", port->tensor, port->name);
  const TF_DataType type = TF_OperationOutputType(output);
  if (type != TF_FLOAT && type != TF_INT32 && type != TF_INT64) {
    Fail("%s is not float32, int32 or int64", port->name);
  }
  return output;
}

// `text` is SHAPE=VALUES.
static TF_Tensor* ParseTensor(const char* name, TF_DataType type, char* text) {
  int64_t shape[kMaxRank], count = 1;
  int rank = 0;
  for (char* end; *text != '='; text = end + (*end == 'x')) {
    const int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || size > INT32_MAX || (count *= size) > INT32_MAX ||
        rank == kMaxRank) {
      Fail("%s needs a shape and values, as in %s:2x2=1,2,3,4", name, name);
    }
    shape[rank++] = size;
  }
  if (count > (int64_t)strlen(++text)) Fail("%s needs %" PRId64 " values", name, count);
  TF_Tensor* tensor = TF_AllocateTensor(type, shape, rank, count * TF_DataTypeSize(type));
  void* data = TF_TensorData(tensor);
  int64_t i = 0;
  for (char* end = text; i < count; ++i, text = end + (*end == ',')) {
    if (type == TF_FLOAT) ((float*)data)[i] = strtof(text, &end);
    if (type == TF_INT32) ((int32_t*)data)[i] = (int32_t)strtol(text, &end, 10);
    if (type == TF_INT64) ((int64_t*)data)[i] = strtoll(text, &end, 10);
    if (end == text) break;
  }
  if (i < count || *text) Fail("%s needs %" PRId64 " values", name, count);
  return tensor;
}

static TF_Tensor* FindInput(const char* name, TF_DataType type, char** arguments) {
  const size_t length = strlen(name);
  for (; *arguments; ++arguments) {
    if (strncmp(*arguments, name, length) == 0 && (*arguments)[length] == ':') {
      return ParseTensor(name, type, *arguments + length + 1);
    }
  }
  Fail("the input %s is missing", name);
}

static void PrintFloat(float value) {
  if (isfinite(value)) {
    printf("%.9g", value);
  } else {
    fputs(isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity", stdout);
  }
}

static void PrintTensor(const TF_Tensor* tensor) {
  printf("{\"shape\": [");
  for (int d = 0; d < TF_NumDims(tensor); ++d)
    printf("%s%" PRId64, d ? ", " : "", TF_Dim(tensor, d));
  printf("], \"values\": [");
  const TF_DataType type = TF_TensorType(tensor);
  const void* data = TF_TensorData(tensor);
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); ++i) {
    if (i) printf(", ");
    if (type == TF_FLOAT) PrintFloat(((const float*)data)[i]);
    if (type == TF_INT32) printf("%" PRId32, ((const int32_t*)data)[i]);
    if (type == TF_INT64) printf("%" PRId64, ((const int64_t*)data)[i]);
  }
  printf("]}");
}

// TF-TRT falls back to TensorFlow silently. These counts show that the engines ran.
static const char* PluginRuns(const char* library) {
  void* function = dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), "tftrt_plugin_runs");
  if (!function) Fail("%s is not the tftrt_ops library", library);
  return ((const char* (*)(void))function)();
}

static TF_Session* LoadModel(const char* folder, TF_Graph* graph, TF_Buffer* meta_graph,
                             TF_Status* status) {
  // A ConfigProto with allow_soft_placement. The ops that restore engines ask for a GPU.
  static const char kConfig[] = {7 << 3, 1};
  const char* tag = "serve";
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, kConfig, sizeof kConfig, status);
  Check(status);
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph, meta_graph, status);
  Check(status);
  TF_DeleteSessionOptions(options);
  return session;
}

static void Answer(TF_Session* session, TF_Graph* graph, const Signature* signature,
                   char** arguments, TF_Status* status) {
  const Ports *in = &signature->inputs, *out = &signature->outputs;
  TF_Output feeds[kMaxPorts], fetches[kMaxPorts];
  TF_Tensor *inputs[kMaxPorts], *outputs[kMaxPorts];
  for (int i = 0; i < in->count; ++i) {
    feeds[i] = FindTensor(graph, &in->list[i]);
    inputs[i] = FindInput(in->list[i].name, TF_OperationOutputType(feeds[i]), arguments);
  }
  for (int i = 0; i < out->count; ++i) fetches[i] = FindTensor(graph, &out->list[i]);

  TF_SessionRun(session, NULL, feeds, inputs, in->count, fetches, outputs, out->count, NULL, 0,
                NULL, status);
  Check(status);

  printf("{\"outputs\": {");
  for (int i = 0; i < out->count; ++i) {
    printf("%s\"%s\": ", i ? ", " : "", out->list[i].name);
    PrintTensor(outputs[i]);
    TF_DeleteTensor(outputs[i]);
  }
  for (int i = 0; i < in->count; ++i) TF_DeleteTensor(inputs[i]);
}

int main(int argc, char** argv) {
  if (argc < 4) Fail("usage: host LIBRARY MODEL SIGNATURE [NAME:SHAPE=VALUES]...");
  TF_Status* status = TF_NewStatus();

  // This registers the ops, their converters and their TensorRT plugins. It must come first.
  TF_Library* library = TF_LoadLibrary(argv[1], status);
  Check(status);

  TF_Graph* graph = TF_NewGraph();
  TF_Buffer* meta_graph = TF_NewBuffer();
  TF_Session* session = LoadModel(argv[2], graph, meta_graph, status);
  static Signature signature;
  if (!ReadSignature(meta_graph->data, meta_graph->length, argv[3], &signature)) {
    Fail("the model has no signature %s, or it is too large for this host", argv[3]);
  }

  Answer(session, graph, &signature, argv + 4, status);
  printf("}, \"plugin_runs\": %s}\n", PluginRuns(argv[1]));

  TF_CloseSession(session, status);
  Check(status);
  TF_DeleteSession(session, status);
  Check(status);
  TF_DeleteBuffer(meta_graph);
  TF_DeleteGraph(graph);
  TF_DeleteLibraryHandle(library);
  TF_DeleteStatus(status);
  return 0;
}
