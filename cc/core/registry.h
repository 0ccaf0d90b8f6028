// The ops defined in this process, by this package and by users' libraries.
#pragma once

#include "cc/core/op.h"

namespace tftrt {

// Rename this when the layout of OpSpec, Op or Args changes. A library that was built for another
// layout then fails to load, where it would crash.
inline namespace layout2 {

// Adds an op, which must live for good. A name that is taken is refused and logged.
TFTRT_API bool RegisterOp(const OpSpec& spec);

}  // namespace layout2

TFTRT_API const OpSpec* FindOp(std::string_view name);
TFTRT_API std::vector<const OpSpec*> AllOps();

// Calls `adapt` for each op, now and whenever one is added, so libraries load in any order.
TFTRT_API void ForEveryOp(std::function<void(const OpSpec&)> adapt);

}  // namespace tftrt
