#include "worker/equal_arrays.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace podsim {

void merge_equal(std::span<Bytes* const> arrays) {
  constexpr std::size_t telling_bytes = 256;  // Unequal arrays differ early, as a rule.
  std::unordered_map<std::string_view, const Bytes*> by_beginning;
  const Bytes* previous = nullptr;
  for (Bytes* array : arrays) {
    if (previous != nullptr && array->same_memory(*previous)) continue;
    const Bytes* first = by_beginning.try_emplace(array->text().substr(0, telling_bytes), array).first->second;
    if (first != array && *first == *array) *array = *first;
    previous = array;
  }
}

bool are_mostly_shared(std::span<Bytes* const> arrays) {
  std::vector<const std::byte*> addresses;
  for (const Bytes* array : arrays) {
    if (addresses.empty() || addresses.back() != array->data()) addresses.push_back(array->data());
  }
  std::ranges::sort(addresses);
  const std::size_t distinct = addresses.size() - std::ranges::unique(addresses).size();
  return 2 * distinct <= arrays.size();
}

}  // namespace podsim
