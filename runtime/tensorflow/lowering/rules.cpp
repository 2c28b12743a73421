#include "tensorflow/lowering/rules.h"

#include <algorithm>

#include "base/fail.h"

namespace podsim::tensorflow {
namespace {

const std::map<std::string_view, const Rule*>& rules_by_op() {
  static const auto by_op = [] {
    std::map<std::string_view, const Rule*> rules;
    for (const Rules family : {activation_rules(),  array_rules(),   assertion_rules(),        control_flow_rules(),
                               convolution_rules(), image_rules(),   indexing_rules(),         linear_algebra_rules(),
                               list_rules(),        math_rules(),    normalization_rules(),    optimizer_rules(),
                               pooling_rules(),     random_rules(),  reduction_rules(),        selection_rules(),
                               shape_rules(),       slicing_rules(), special_function_rules(), tpu_rules(),
                               variable_rules()}) {
      for (const Rule& rule : family) {
        for (const std::string_view op : words_of(rule.ops)) {
          if (!rules.emplace(op, &rule).second) fail(ErrorCode::internal, "the op {} has two rules", op);
        }
      }
    }
    return rules;
  }();
  return by_op;
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

const Rule* find_rule(std::string_view op) {
  const auto found = rules_by_op().find(op);
  return found == rules_by_op().end() ? nullptr : found->second;
}

std::vector<std::string_view> supported_ops() {
  std::vector<std::string_view> ops;
  for (const auto& [op, rule] : rules_by_op()) ops.push_back(op);
  return ops;
}

}  // namespace podsim::tensorflow
