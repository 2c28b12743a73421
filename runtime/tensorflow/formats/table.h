// The index of a checkpoint, which is a sorted table in LevelDB's format. LevelDB's own reader trusts the sizes in a
// block whose checksum is right, and anybody can compute a checksum.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace podsim::tensorflow {

std::map<std::string, std::string> parse_table(std::string_view file);  // Throws `data_loss`.

}  // namespace podsim::tensorflow
