// The files that a command is given.
#pragma once

#include <podsim/tensor_files.h>

#include <string>
#include <utility>
#include <vector>

namespace podsim::cli {

// Whether `path` is a TensorFlow model rather than HLO text, by its name or else by how it begins.
// Throws if it cannot be read.
bool is_tensorflow_file(const std::string& path);

// Throws unless `path` is empty or can be written, so that a long run does not end in a typing mistake.
void check_writable(const std::string& path);

// Writes each file that has a path. One failure does not stop the rest, and tensors that NumPy's formats cannot hold go
// to safetensors beside it: a run's results are dear. Then throws if anything failed.
void write_results(const std::vector<std::pair<std::string, NamedTensors>>& files);

std::string checksum_of(std::string_view bytes);
// Of a file, a SavedModel or a TensorFlow checkpoint. Empty for what cannot be read twice, such as a pipe.
std::string checksum_of_file(const std::string& path);

}  // namespace podsim::cli
