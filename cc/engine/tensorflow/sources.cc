#include "cc/engine/tensorflow/sources.h"

#include <deque>
#include <mutex>

#include "cc/engine/tensorflow/keeper.h"

namespace tftrt::tf {
namespace {

using namespace ::tensorflow;

struct Table {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<const Sources>> bound;
};

Table& TheTable() {
  static auto* table = new Table;
  return *table;
}

class Bind final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Tensor& name = context->input(1);
    OP_REQUIRES(context, name.dims() == 0, absl::InvalidArgumentError("a binding has one name"));
    const auto held = std::make_shared<std::pair<std::deque<Tensor>, Sources>>();
    for (const Tensor* source : SourcesIn(*context, /*first_variable=*/2)) {
      held->second.push_back(&held->first.emplace_back(*source));
    }
    OP_REQUIRES_OK(context, OutputKeeper(context, 0, held));
    std::lock_guard lock(TheTable().mutex);
    auto& bound = TheTable().bound;
    for (auto it = bound.begin(); it != bound.end();) {
      it = it->second.expired() ? bound.erase(it) : std::next(it);
    }
    bound[name.scalar<tstring>()()] = std::shared_ptr<const Sources>(held, &held->second);
  }
};

REGISTER_KERNEL_BUILDER(Name("TftrtBindSources").Device(DEVICE_CPU), Bind);

}  // namespace

Sources SourcesIn(const OpKernelContext& context, int first_variable) {
  Sources sources{&context.input(0)};
  for (int i = first_variable; i < context.num_inputs(); ++i) sources.push_back(&context.input(i));
  return sources;
}

std::shared_ptr<const Sources> FindBound(const std::string& name) {
  std::lock_guard lock(TheTable().mutex);
  const auto found = TheTable().bound.find(name);
  return found == TheTable().bound.end() ? nullptr : found->second.lock();
}

}  // namespace tftrt::tf
