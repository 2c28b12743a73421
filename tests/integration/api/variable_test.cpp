#include <random>

#include "integration/api/pods.h"

namespace podsim::test {
namespace {

constexpr VariableOptions summed{VariableKind::sync_on_read, Aggregation::sum};
constexpr VariableOptions averaged{VariableKind::sync_on_read, Aggregation::mean};
constexpr VariableOptions first{VariableKind::sync_on_read, Aggregation::first_replica};
constexpr VariableOptions by_rows{.kind = VariableKind::sharded};
constexpr VariableOptions by_columns{.kind = VariableKind::sharded, .axis = 1};

std::vector<std::uint64_t> bytes_received(const Pod& pod) {
  std::vector<std::uint64_t> counts;
  for (const PodStatus::Worker& worker : pod.status().workers) counts.push_back(worker.link_bytes_received);
  return counts;
}

using Variables = OnReplicas;

TEST_F(Variables, AMirroredValueCrossesToEachProcessOnceAndIsChargedToEachCore) {
  const Variable weights = replicas.variable("weights", counting({256, 256}));

  EXPECT_THAT(bytes_received(pod), ElementsAre(256 * 256 * 4, 256 * 256 * 4));
  EXPECT_EQ(replicas.lease().memory(7).used_bytes, 256 * 256 * 4);
  EXPECT_THAT(weights.read_each().get(), testing::AllOf(testing::SizeIs(8), Each(counting({256, 256}))));
  EXPECT_EQ(pod.status().variables.at(0).name, "weights");
}

TEST_F(Variables, AnUpdateThatCountsStepsIsStillMadeOnceAProcessInLaterLaunches) {
  const Variable count = replicas.variable("count", number(0));
  const Variable weights = replicas.variable("weights", Tensor::full(Shape(DType::f32, {256}), 1));
  const auto step = [&](Scope& scope, const Ops&) {
    scope[count].assign_add(scope.constant(number(1)));
    scope[weights].assign(scope[weights].read() * scope[count].read());
    return Ops{};
  };

  for (int launch = 0; launch < 3; ++launch) replicas.replicate(step, {});

  const std::vector<Tensor> copies = weights.read_each().get();
  EXPECT_THAT(copies, Each(Tensor::full(Shape(DType::f32, {256}), 6)));
  EXPECT_TRUE(copies[0].bytes().same_memory(copies[3].bytes()));
}

TEST_F(Variables, EqualCopiesThatWereMadeApartComeToShareMemory) {
  const Variable weights = replicas.variable("weights", counting({256}));
  const auto by_host = [&](Scope& scope, const Ops&) {
    scope[weights].assign(scope[weights].read() + ops::floor(own_number(scope) / 4));
    return Ops{};
  };
  const auto twice = [&](Scope& scope, const Ops&) { return Ops{scope[weights].read() * 2}; };

  replicas.replicate(by_host, {});
  const std::vector<Tensor> results = replicas.replicate(twice, {}).per_replica(0).get();

  EXPECT_EQ(results[3].values<float>()[5], 10);
  EXPECT_EQ(results[4].values<float>()[5], 12);
  EXPECT_TRUE(results[0].bytes().same_memory(results[3].bytes()));
}

TEST_F(Variables, GoWithTheirLastHandle) {
  replicas.variable("weights", counting({256, 256}));

  EXPECT_EQ(replicas.lease().memory(0).used_bytes, 0);
  EXPECT_THAT(pod.status().variables, IsEmpty());
  EXPECT_EQ(replicas.variable("weights", number(2)).read().get(), number(2));
}

TEST_F(Variables, SyncOnReadOnesReadAsTheirAggregationSays) {
  const std::vector<Variable> metrics = {replicas.variable("sum", number(10), summed),
                                         replicas.variable("mean", number(10), averaged),
                                         replicas.variable("first", number(10), first)};
  replicas.replicate([&](Scope& scope, const Ops&) {
    for (const Variable& metric : metrics) scope[metric].assign_add(own_number(scope) + 1);
    return Ops{};
  });

  EXPECT_EQ(metrics[0].read().get(), number(46));
  EXPECT_EQ(metrics[1].read().get(), number(14.5));
  EXPECT_EQ(metrics[2].read().get(), number(11));
}

TEST_F(Variables, RefusalsNameTheVariableAndTheReason) {
  const Variable metric = replicas.variable("metric", counting({4}), summed);
  const Variable table = replicas.variable("table", counting({10, 2}), by_rows);
  const auto refused = [](const std::function<void()>& action, std::initializer_list<std::string_view> words) {
    return fails(action, ErrorCode::invalid_argument, words);
  };

  EXPECT_TRUE(refused([&] { metric.scatter_max({0}, counting({1})); }, {"'metric'", "sync-on-read", "sum"}));
  EXPECT_TRUE(refused([&] { metric.assign(counting({5})); }, {"'metric'", "f32[4]", "f32[5]"}));
  EXPECT_TRUE(refused([&] { table.scatter_add({1, 10}, counting({2, 2})); }, {"'table'", "row 10", "10 rows"}));
  EXPECT_TRUE(refused([&] { table.scatter_add({-1}, counting({1, 2})); }, {"row -1"}));
  EXPECT_TRUE(refused([&] { table.scatter_add({1}, counting({2, 2})); }, {"f32[1,2]", "f32[2,2]"}));
  EXPECT_TRUE(refused([&] { table.check_mirrored(); }, {"'table'", "sharded"}));
  EXPECT_TRUE(refused([&] { replicas.variable("n", s32({}, {1}), averaged); }, {"'n'", "no mean"}));
  EXPECT_TRUE(refused([&] { replicas.variable("v", counting({3}), by_columns); }, {"'v'", "no axis 1"}));
  EXPECT_TRUE(fails([&] { replicas.variable("table", number(0)); }, ErrorCode::already_exists, {"'table'"}));
  EXPECT_EQ(table.read().get(), counting({10, 2}));
}

TEST_F(Variables, RowsGoOnlyToTheCoresThatOwnThem) {
  const Variable table = replicas.variable("table", Tensor::zeros(Shape(DType::f32, {16, 1000})), by_rows);
  const std::vector<std::uint64_t> before = bytes_received(pod);

  table.scatter_update({15}, counting({1, 1000})).wait();

  EXPECT_THAT(bytes_received(pod), ElementsAre(before[0], before[1] + 4000 + sizeof(std::int64_t)));
  EXPECT_EQ(table.read().get().row(15), counting({1000}));
}

TEST_F(Variables, AComputationGathersAndScattersRowsOfAShardedTable) {
  const Variable table = replicas.variable("table", counting({10, 2}), by_rows);
  const Tensor rows = s32({8}, {9, 0, 3, 3, 10, -1, 5, 15});

  const Launch launch = replicas.replicate(
      [&](Scope& scope, const Ops& inputs) {
        const Op found = scope.gather_rows(table, inputs[0]);
        scope.scatter_add_rows(table, inputs[0], scope.scalar(DType::f32, 100));
        return Ops{found};
      },
      {Input::split(rows)});

  EXPECT_EQ(launch.joined(0).get(), f32({8, 2}, {18, 19, 0, 1, 6, 7, 6, 7, 0, 0, 0, 0, 10, 11, 0, 0}));
  EXPECT_EQ(table.read().get(),
            f32({10, 2}, {100, 101, 2, 3, 4, 5, 206, 207, 8, 9, 110, 111, 12, 13, 14, 15, 16, 17, 118, 119}));
}

TEST_F(Variables, TheCheckNamesOneWhoseCopiesHaveDrifted) {
  const Variable weights = replicas.variable("weights", counting({3}));
  weights.check_mirrored();
  std::vector<Tensor> copies(8, counting({3}));
  copies[6] = f32({3}, {0, 1, 2.5});
  weights.assign_each(copies);

  EXPECT_TRUE(fails([&] { weights.check_mirrored(); }, ErrorCode::data_loss, {"'weights'", "core 6", "element 2"}));
  EXPECT_EQ(weights.read().get(), counting({3}));
}

TEST_F(Variables, AFailedLaunchChangesNothingAndFailsWhatFollowsUntilItIsSeen) {
  const Variable counter = replicas.variable("counter", number(5));
  const Launch endless = count_up(replicas, counter, for_ever);
  const Event later = counter.assign_add(number(1));

  endless.cancel();

  EXPECT_TRUE(endless.wait_for(60s));
  EXPECT_TRUE(counter.assign_add(number(1)).wait_for(60s));
  EXPECT_TRUE(fails([&] { later.wait(); }, ErrorCode::cancelled, {"cancelled"}));
  EXPECT_THAT(items(counter.read_each().get()), Each(5));
  count_up(replicas, counter);
  EXPECT_THAT(items(counter.read_each().get()), Each(6));
}

TEST(ShardedVariables, HoldATableThatIsLargerThanOneCore) {
  const Pod pod = Pod::start({.hbm_bytes = 1 << 20});
  const Replicas replicas = pod.replicas();
  const Tensor table = counting({4096, 128});

  EXPECT_TRUE(
      fails([&] { replicas.variable("table", table); }, ErrorCode::resource_exhausted, {"'table'", "2.00 MiB"}));
  const Variable sharded = replicas.variable("table", table, by_rows);
  sharded.scatter_add({4095}, Tensor::zeros(Shape(DType::f32, {1, 128})));
  EXPECT_EQ(sharded.read().get(), table);
}

// One plain copy of a matrix. All numbers are small integers, so every order of addition gives the same bits.
class Model {
 public:
  static constexpr int rows = 11;
  static constexpr int columns = 5;

  Model(const Replicas& replicas, const VariableOptions& options, unsigned seed)
      : replicas_(replicas),
        random_(seed),
        values_(draw(rows).to_vector<float>()),
        variable_(replicas.variable("v", value(), options)) {}

  Tensor value() const { return f32({rows, columns}, values_); }
  const Variable& variable() const { return variable_; }

  void step() {
    const Tensor whole = draw(rows);
    std::vector<std::int64_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::int64_t> some(random_() % 20);
    for (std::int64_t& row : some) row = static_cast<std::int64_t>(random_() % rows);
    const Tensor part = draw(std::ssize(some));
    const auto replace = [](float, float given) { return given; };
    const VariableOptions& options = variable_.options();
    const bool has_bounds =
        options.kind != VariableKind::sync_on_read || options.aggregation == Aggregation::first_replica;
    switch (random_() % (has_bounds ? 9 : 7)) {
      case 0:
        return apply(variable_.assign(whole), all, whole, replace);
      case 1:
        return apply(variable_.assign_add(whole), all, whole, std::plus());
      case 2:
        return apply(variable_.assign_sub(whole), all, whole, std::minus());
      case 3:
        return apply(variable_.scatter_update(some, part), some, part, replace);
      case 4:
        return apply(variable_.scatter_add(some, part), some, part, std::plus());
      case 5:
        return apply(negate(3), all, whole, [](float old, float) { return 0 - old; });
      case 6:
        return apply(negate(2), {}, whole, replace);
      case 7:
        return apply(variable_.scatter_min(some, part), some, part, [](float a, float b) { return std::min(a, b); });
      default:
        return apply(variable_.scatter_max(some, part), some, part, [](float a, float b) { return std::max(a, b); });
    }
  }

 private:
  Tensor draw(std::int64_t count) {
    std::vector<float> values(count * columns);
    for (float& value : values) value = static_cast<float>(random_() % 19) - 9;
    return f32({count, columns}, values);
  }

  Event negate(int times) const {
    const auto once = [this](Scope& scope, const Ops&) {
      scope[variable_].assign(0 - scope[variable_].read());
      return Ops{};
    };
    return Event(replicas_.replicate(once, {}, {.steps = times}).state());
  }

  void apply(const Event& /*unawaited*/, const std::vector<std::int64_t>& targets, const Tensor& given,
             const std::function<float(float, float)>& combine) {
    for (std::size_t i = 0; i < targets.size() * columns; ++i) {
      float& value = values_[targets[i / columns] * columns + i % columns];
      value = combine(value, given.values<float>()[i]);
    }
  }

  Replicas replicas_;
  std::mt19937 random_;
  std::vector<float> values_;
  Variable variable_;
};

TEST_F(OnAPod, RandomUpdatesAndLaunchesAgreeWithASingleCopy) {
  const Lease lease = pod.lease_all();
  unsigned seed = 0;
  for (const DeviceAssignment& assignment :
       {DeviceAssignment(8, 1, lease.cores()), DeviceAssignment(2, 2, {6, 1, 3, 4}), DeviceAssignment(1, 1, {5})}) {
    for (const VariableOptions& options : {VariableOptions{}, summed, averaged, first, by_rows, by_columns}) {
      Model model(Replicas(lease, assignment), options, ++seed);
      std::vector<std::pair<Future<Tensor>, Tensor>> reads;
      for (int step = 0; step < 40; ++step) {
        model.step();
        reads.emplace_back(model.variable().read(), model.value());
      }
      for (const auto& [read, expected] : reads) ASSERT_TRUE(is_close(read.get(), expected, 0)) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace podsim::test
