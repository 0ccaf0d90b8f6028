// The names by which the pass in fast_calls.cc reaches its kernels. None is ever saved in a model.
#pragma once

namespace tftrt::conversion {

inline constexpr char kReplayLabel[] = "tftrt_ops_replay";
inline constexpr char kToDevice[] = "_TftrtToDevice", kToHost[] = "_TftrtToHost";

}  // namespace tftrt::conversion
