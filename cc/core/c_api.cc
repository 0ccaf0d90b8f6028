// The C interface to the registry, and a way to run a kernel with no framework around it.
// Functions that return text return JSON.
#include "cc/core/call.h"
#include "cc/core/json.h"
#include "cc/core/log.h"
#include "cc/core/registry.h"

namespace tftrt {
namespace {

Json Describe(const std::vector<Port>& ports) {
  Json::Array list;
  for (const Port& port : ports) {
    std::vector<std::string> types;
    for (int i = 0; i < kDTypeCount; ++i) {
      if (port.type.Allows(DType(i))) types.push_back(Name(DType(i)));
    }
    list.push_back(Json::Object{{"name", port.name},
                                {"type_var", port.type.name},
                                {"types", types},
                                {"index", port.type.index}});
  }
  return list;
}

Json Describe(const OpSpec& spec) {
  constexpr const char* kKinds[] = {"bool", "int",  "float", "scalar",
                                    "text", "enum", "ints",  "floats"};
  constexpr const char* kLayouts[] = {"linear", "elementwise", "image"};
  const std::unique_ptr<Op> op = spec.make(spec);
  const Fields fields = op->fields();
  Json::Array attributes;
  for (const Field& field : fields.list()) {
    attributes.push_back(Json::Object{{"name", field.name},
                                      {"kind", kKinds[static_cast<int>(field.kind)]},
                                      {"choices", field.choices},
                                      {"type_var", field.type_var}});
  }
  return Json::Object{{"version", spec.id.version},
                      {"inputs", Describe(spec.inputs)},
                      {"outputs", Describe(spec.outputs)},
                      {"attributes", attributes},
                      {"layout", kLayouts[static_cast<int>(spec.layout)]},
                      {"open", spec.open},
                      {"has_gpu_kernel", spec.has_gpu_kernel}};
}

const char* ErrorOrNull(const Status& status) {
  return status.ok() ? nullptr : Json(status.message()).Reply();
}

}  // namespace

TFTRT_C_API const char* tftrt_ops() {
  Json::Object ops;
  for (const OpSpec* spec : AllOps()) ops[spec->id.name] = Describe(*spec);
  return Json(ops).Reply();
}

TFTRT_C_API const char* tftrt_plugin_runs() {
  Json::Object runs;
  for (const OpSpec* spec : AllOps()) runs[spec->id.name] = spec->plugin_runs.load();
  return Json(runs).Reply();
}

// A MessageScope on the calling thread. Ending it answers with its messages.
TFTRT_C_API void* tftrt_begin_messages() { return new MessageScope; }

TFTRT_C_API const char* tftrt_end_messages(void* scope) {
  const std::unique_ptr<MessageScope> ended(static_cast<MessageScope*>(scope));
  return Json(ended->messages()).Reply();
}

// Takes the bytes that Call describes. Returns null, or the error.
TFTRT_C_API const char* tftrt_call_create(const char* bytes, size_t size, void** call) {
  auto made = std::make_unique<Call>();
  const Status status = Call::Decode({bytes, size}, *made);
  if (status.ok()) *call = made.release();
  return ErrorOrNull(status);
}

TFTRT_C_API const char* tftrt_call_outputs(const void* call) {
  Json::Array outputs;
  for (const Tensor& tensor : static_cast<const Call*>(call)->args().out) {
    outputs.push_back(Json::Object{{"dtype", Name(tensor.dtype)},
                                   {"shape", Ints(tensor.shape.begin(), tensor.shape.end())}});
  }
  return Json(outputs).Reply();
}

TFTRT_C_API size_t tftrt_call_workspace(const void* call) {
  return static_cast<const Call*>(call)->Workspace();
}

// `buffers` holds the inputs and then the outputs. Returns null, or the error.
TFTRT_C_API const char* tftrt_call_run(const void* call, void* const* buffers, bool on_gpu,
                                       void* workspace, void* stream) {
  const Call& self = *static_cast<const Call*>(call);
  void* const* outputs = buffers + self.args().in.size();
  Cpu cpu;
  Gpu gpu{stream, Arena(workspace)};
  return ErrorOrNull(on_gpu ? self.Run(gpu, buffers, outputs) : self.Run(cpu, buffers, outputs));
}

TFTRT_C_API void tftrt_call_destroy(void* call) { delete static_cast<Call*>(call); }

}  // namespace tftrt
