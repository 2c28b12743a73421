#pragma once

#include <cstdint>
#include <string_view>

namespace podsim::tensorflow {

// The Castagnoli checksum, masked as checkpoints store it.
std::uint32_t masked_crc32c(std::string_view bytes);

}  // namespace podsim::tensorflow
