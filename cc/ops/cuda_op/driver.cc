#include "cc/ops/cuda_op/driver.h"

#include <dlfcn.h>

#include "cc/core/op.h"

namespace tftrt::cuda_op {
namespace {

// From the driver's CUresult, CUjit_option, CUfunction_attribute and CUdevice_attribute.
constexpr int kUnsupportedPtxVersion = 222;
constexpr int kErrorLog = 5, kErrorLogSize = 6;
constexpr int kStaticShared = 1, kMostDynamicShared = 8;
constexpr int kMostSharedOfDevice = 97;

// The library is opened late, since the package also loads on hosts that have no driver.
template <class... Parameters>
class Entry {
 public:
  explicit Entry(const char* name) {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    function_ = library ? reinterpret_cast<int (*)(Parameters...)>(dlsym(library, name)) : nullptr;
  }
  int operator()(Parameters... arguments) const { return function_ ? function_(arguments...) : -1; }

 private:
  int (*function_)(Parameters...);
};

struct Driver {
  Entry<int, const char**> describe{"cuGetErrorString"};
  Entry<void**> current_context{"cuCtxGetCurrent"};
  Entry<void*> set_context{"cuCtxSetCurrent"};
  Entry<void*, void**> context_of_stream{"cuStreamGetCtx"};
  Entry<int*> current_device{"cuCtxGetDevice"};
  Entry<int*, int, int> ask_device{"cuDeviceGetAttribute"};
  Entry<void**, const void*, unsigned, int*, void**> load{"cuModuleLoadDataEx"};
  Entry<void**, void*, const char*> find{"cuModuleGetFunction"};
  Entry<int*, int, void*> ask_function{"cuFuncGetAttribute"};
  Entry<void*, int, int> tell_function{"cuFuncSetAttribute"};
  Entry<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
        void**>
      launch{"cuLaunchKernel"};
};

const Driver& Cuda() {
  static const Driver driver;
  return driver;
}

Status Check(int result) {
  if (result == 0) return Ok();
  const char* text = nullptr;
  Cuda().describe(result, &text);
  return Internal("CUDA: ", text ? text : "the driver did not load",
                  result == kUnsupportedPtxVersion
                      ? ". Update the NVIDIA driver, or define the op with an older NVRTC"
                      : "");
}

Status FindContext(void* stream, void*& context) {
  TFTRT_TRY(Check(Cuda().current_context(&context)));
  if (context) return Ok();
  TFTRT_TRY(Check(Cuda().context_of_stream(stream, &context)));
  return Check(Cuda().set_context(context));
}

Status LoadModule(void* context, const std::string& ptx, void*& module) {
  static std::mutex mutex;
  static auto* modules = new std::map<std::pair<void*, std::string>, void*>;
  std::lock_guard lock(mutex);
  void*& kept = (*modules)[{context, ptx}];
  if (!kept) {
    char log[4096] = {};
    int options[] = {kErrorLog, kErrorLogSize};
    void* values[] = {log, reinterpret_cast<void*>(sizeof(log) - 1)};
    const Status status = Check(Cuda().load(&module, ptx.c_str(), 2, options, values));
    if (!status.ok()) return Internal(status.message(), *log ? "\n" : "", log);
    kept = module;
  }
  module = kept;
  return Ok();
}

// A launch may use more than 48 KiB of shared memory only after this.
Status AllowAllSharedMemory(void* function) {
  int device, most, fixed;
  TFTRT_TRY(Check(Cuda().current_device(&device)));
  TFTRT_TRY(Check(Cuda().ask_device(&most, kMostSharedOfDevice, device)));
  TFTRT_TRY(Check(Cuda().ask_function(&fixed, kStaticShared, function)));
  return Check(Cuda().tell_function(function, kMostDynamicShared, most - fixed));
}

}  // namespace

Status PtxKernel::Launch(const std::string& ptx, const std::string& entry,
                         const unsigned (&sizes)[7], void** parameters, void* stream) {
  if (!TFTRT_WITH_CUDA) return BuiltWithoutCuda();
  void *context = nullptr, *function;
  TFTRT_TRY(FindContext(stream, context));
  {
    std::lock_guard lock(mutex_);
    if (!(function = functions_[context])) {
      void* module;
      TFTRT_TRY(LoadModule(context, ptx, module));
      TFTRT_TRY(Check(Cuda().find(&function, module, entry.c_str())));
      TFTRT_TRY(AllowAllSharedMemory(function));
      functions_[context] = function;
    }
  }
  return Check(Cuda().launch(function, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5],
                             sizes[6], stream, parameters, nullptr));
}

}  // namespace tftrt::cuda_op
