// Runs the choice of recordings on a list of calls. Nothing is really recorded.
#include "cc/tensorrt/replays.h"

using namespace tftrt;
using namespace tftrt::trt;

struct NoPool final : IGpuAllocator {
  void* allocate(uint64_t, uint64_t, uint32_t) noexcept override { return nullptr; }
  void free(void*) noexcept override {}
};

// Each call has one size. It becomes 'R' if it was recorded, 'r' if replayed, and otherwise '.'.
extern "C" const char* serve(const int* sizes, int count, bool replaces) {
  static std::string calls;
  NoPool pool;
  StreamMemory memory(pool, nullptr);
  Replays replays("probe", replaces ? [](auto) {} : Replays::Retire());
  calls.assign(count, '.');
  for (int i = 0; i < count; ++i) {
    auto record = [&](std::unique_ptr<Recording>& recording) {
      Reservation reservation;
      TFTRT_TRY(reservation.Add(1 << 20));
      replays.CountAttempt();
      recording.reset(new Recording(memory, {}, {}));
      replays.Keep(reservation);
      calls[i] = 'R';
      return Ok();
    };
    auto replay = [&](Recording&) { calls[i] = calls[i] == 'R' ? 'R' : 'r'; };
    const Replays::Key key{{{sizes[i]}}, false};
    if (!replays.Serve(key, [] { return true; }, record, replay)) replays.Count(key);
  }
  return calls.c_str();
}
