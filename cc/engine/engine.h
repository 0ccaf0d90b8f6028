// A plan that is loaded on one device. Any number of threads may call it.
#pragma once

#include <list>

#include "cc/engine/executor.h"
#include "cc/tensorrt/replays.h"

namespace tftrt::engine {

class TFTRT_API Engine {
 public:
  // The recipe's ranges must be those that the plan was built for.
  static Status Load(Device& device, Recipe recipe, std::string_view plan,
                     std::shared_ptr<Engine>& engine);

  // On a failure the outputs hold nothing, and the message is the reason for falling back.
  // `deterministic` is the framework's setting, which plugins follow.
  Status Run(const std::vector<Argument>& arguments, const MakeOutput& make_output, bool may_replay,
             bool deterministic);

  // Whether it was built for these arguments' shapes.
  bool Takes(const std::vector<Argument>& arguments) const;

  // Makes the contexts that recordings will need, so that no call has to wait for one.
  void PrepareToRecord();

  const Recipe& recipe() const { return recipe_; }
  std::vector<std::string> Layers() const;

 private:
  struct Spare {
    trt::Reservation reservation;
    trt::Recording::Parts parts;
  };

  Engine(Device& device, Recipe recipe);

  Status CheckReplayable() const;
  void KeepSpare(trt::Recording::Parts parts);
  void GiveSpare(trt::Recording& recording);
  Status CheckShapes(const std::vector<Argument>& arguments) const;
  Status Enqueue(const std::vector<Argument>& arguments, const MakeOutput& make_output);
  Status Record(const std::vector<Argument>& arguments, std::unique_ptr<trt::Recording>& recording);
  Status Replay(trt::Recording& recording, const std::vector<Argument>& arguments,
                const MakeOutput& make_output) const;
  std::vector<const void*> Addresses(const std::vector<Argument>& arguments) const;

  Device& device_;
  const Recipe recipe_;
  trt::LoadedPlan plan_;
  trt::DeviceMemory scratch_;  // One stream runs every call, so all contexts share it.
  Executor executor_;          // Guarded by the replays' turn.
  std::once_flag prepared_;
  std::mutex spares_mutex_;
  std::list<Spare> spares_;
  trt::Replays replays_;
};

// The error for a call that does not have the ports or the name in the recipe.
TFTRT_API Status OfAnother();

// Whether a call has the recipe's inputs, by number and by type.
Status CheckTypes(const Recipe& recipe, const std::vector<Argument>& arguments);

}  // namespace tftrt::engine
