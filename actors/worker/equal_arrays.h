// Replicas' arrays. Cores do equal work once only if they hold its operands in the very same memory.
#pragma once

#include <podsim/bytes.h>

#include <span>

namespace podsim {

// Makes equal arrays share memory. It takes linear time, and so may miss some among arrays that only begin alike.
void merge_equal(std::span<Bytes* const> arrays);

// Whether two or more hold each memory, on average. Below that, asking for each other's work costs more than it saves.
bool are_mostly_shared(std::span<Bytes* const> arrays);

}  // namespace podsim
