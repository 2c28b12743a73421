// Assert and CheckNumerics, in the graphs that tests/cases/make/tf_checks.py writes.
#include <cmath>

#include "integration/tensorflow/graphs.h"

namespace podsim::test {
namespace {

class Assertions : public Graphs {
 protected:
  Tensor fetch(const std::string& name, const Tensor& x, int replicas = 1, const char* graph = "checks.pb") const {
    return Graph(Model::load(file(graph)), pod, {.replicas = replicas}).prune({"x"}, {name}).run({{"x", x}}).at(name);
  }

  const Tensor good = f32({2, 2}, {8, 16, 24, 32});
  const Tensor bad = f32({2, 2}, {2, 2, -1, 2});
  static constexpr ErrorCode invalid = ErrorCode::invalid_argument;
};

TEST_F(Assertions, FailTheRunWithTheirMessage) {
  EXPECT_EQ(fetch("positive", good), good);
  EXPECT_TRUE(fails([&] { fetch("positive", bad); }, invalid, {"the assertion fails", "a price is negative"}));
  EXPECT_EQ(fetch("logarithm", f32({1, 2}, {1, 1})), f32({1, 2}, {0, 0}));
  EXPECT_TRUE(fails([&] { fetch("logarithm", bad); }, invalid, {"NaN", "of the logarithm"}));
}

TEST_F(Assertions, AreCheckedInEachTurnOfALoop) {
  EXPECT_EQ(fetch("eighth", good), f32({2, 2}, {1, 2, 3, 4}));
  EXPECT_TRUE(fails([&] { fetch("eighth", bad); }, invalid, {"too small to halve"}));
}

TEST_F(Assertions, PassOverTheRowsThatAMaskLeftOut) {
  EXPECT_EQ(fetch("sum_of_roots", f32({2, 2}, {4, 9, -1, -1})), number(5));
  EXPECT_TRUE(fails([&] { fetch("sum_of_roots", f32({2, 2}, {4, 9, 1, -1})); }, invalid, {"of the root"}));
}

TEST_F(Assertions, ThatFailLeaveTheVariablesAsTheyWere) {
  const Graph graph(Model::load(file("checks.pb")), pod);
  const Function add = graph.prune({"x"}, {}, {"add"});
  add.run({{"x", good}});
  EXPECT_TRUE(fails([&] { add.run({{"x", bad}}); }, invalid, {"a price is negative"}));
  EXPECT_EQ(graph.variable("takings").read(), number(80));
}

TEST_F(Assertions, OfEachExampleAreCheckedByEveryReplicaAndThoseOfTheWholeBatchAreRefused) {
  EXPECT_EQ(fetch("positive", good, 2), good);
  EXPECT_TRUE(fails([&] { fetch("positive", bad, 2); }, invalid, {"a price is negative"}));
  EXPECT_TRUE(fails([&] { fetch("logarithm", bad, 2); }, invalid, {"of the logarithm"}));
  EXPECT_TRUE(fails([&] { fetch("small", good, 2); }, invalid, {"works across the batch"}));
}

TEST_F(Assertions, AreLeftOutOfATpuComputationButNotOfItsHost) {
  const Tensor infinite = f32({1, 2}, {-INFINITY, 1});
  EXPECT_EQ(fetch("unchecked", infinite, 1, "tpu_checks.pb"), infinite);
  EXPECT_TRUE(fails([&] { fetch("checked", infinite, 1, "tpu_checks.pb"); }, invalid, {"on the host"}));
}

}  // namespace
}  // namespace podsim::test
