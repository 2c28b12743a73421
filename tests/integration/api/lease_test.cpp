#include <csignal>
#include <future>

#include "client/donation.h"
#include "integration/api/pods.h"

namespace podsim::test {
namespace {

using Leases = OnAPod;

TEST_F(Leases, GiveTheNextFreeCoreAndEndWithTheirScope) {
  const Lease named = pod.lease_core(1);
  std::optional<Lease> first = pod.lease_core();
  EXPECT_EQ(first->ordinal(), 0);
  EXPECT_EQ(pod.lease_core().ordinal(), 2);
  const Buffer buffer = first->upload(number(1));

  Lease moved = std::move(*first);
  first.reset();
  EXPECT_EQ(buffer.read().get(), number(1));
  moved = pod.lease_core(7);

  EXPECT_EQ(pod.lease_core().ordinal(), 0);
  EXPECT_TRUE(fails([&] { buffer.read(); }, ErrorCode::failed_precondition, {"lease has ended"}));
  EXPECT_TRUE(fails([&] { std::ignore = pod.lease_core(8); }, ErrorCode::invalid_argument, {"no core 8", "8 cores"}));
  EXPECT_TRUE(
      fails([&] { named.upload(number(1), {2}); }, ErrorCode::invalid_argument, {"core 2 is not in the lease"}));
}

TEST_F(Leases, KeepResourcesByNameUntilTheyAreReleased) {
  const Lease lease = pod.lease_core(5);
  const ResourceManager resources = lease.resources();
  const ResourceHandle handle = resources.add("table", lease.upload(counting({8, 128})));
  resources.add("bias", Replicas(lease, DeviceAssignment(1, 1, {5})).variable("bias", number(3)));

  EXPECT_THAT(resources.names(), ElementsAre("bias", "table"));
  EXPECT_EQ(std::get<Variable>(resources.get(resources.find("bias"))).read().get(), number(3));
  EXPECT_TRUE(fails([&] { resources.add("bias", resources.get(handle)); }, ErrorCode::already_exists, {"'bias'"}));
  const CoreMemory before = lease.memory();
  resources.release(handle);
  EXPECT_EQ(before.limit_bytes, pod.topology().hbm_bytes());
  EXPECT_EQ(before.used_bytes - lease.memory().used_bytes, 8 * 128 * 4);
  EXPECT_TRUE(fails([&] { resources.get(handle); }, ErrorCode::not_found, {"released"}));
}

TEST_F(Leases, RefuseASecondOwnerByTheFirstOnesPidAndNeedNoCleaningUpAfterItsDeath) {
  Process owner({PODSIM_BYSTANDER, "join", pod.name()});
  owner.await_output_line("ready");
  const std::string pid = "process " + std::to_string(owner.pid());
  EXPECT_TRUE(fails([&] { std::ignore = pod.lease_core(0); }, ErrorCode::already_exists, {pid, "core 0"}));
  // Its core never rests, and the others are free to work beside it.
  EXPECT_EQ(pod.replicas(7).replicate(sum_over_replicas, {number(1)})[0].read().get(), number(7));

  owner.signal(SIGKILL);

  ASSERT_TRUE(eventually([&] { return pod.status().leases.empty(); }));
  const Replicas replicas = pod.replicas();
  EXPECT_EQ(replicas.lease().memory(0).used_bytes, 0);
  EXPECT_EQ(replicas.replicate(sum_over_replicas, {number(1)})[0].read().get(), number(8));
}

TEST_F(Leases, RefuseArgumentsThatDoNotFit) {
  const Lease lease = pod.lease_cores({0, 4});
  const Lease other = pod.lease_core();
  Builder builder("twice", 2);
  const Program program = builder.build({builder.parameter(Shape()) * 2}).program;
  const Executable executable = lease.compile(program, DeviceAssignment(2, 1, {0, 4}));
  const auto refused = [&](const std::vector<Argument>& arguments, std::string_view words) {
    return fails([&] { lease.launch(executable, arguments); }, ErrorCode::invalid_argument, {"'twice'", words});
  };

  EXPECT_TRUE(refused({}, "takes 1 argument"));
  EXPECT_TRUE(refused({lease.upload(counting({2}))}, "is f32[2]"));
  EXPECT_TRUE(refused({lease.upload(number(1), {0})}, "is on core 0"));
  EXPECT_TRUE(refused({other.upload(number(1))}, "another lease"));
  const std::vector<Buffer> one_each = {lease.upload(number(1), {0}), lease.upload(number(2), {4})};
  EXPECT_THAT(items(lease.launch(executable, {one_each})[0].read_each().get()), ElementsAre(2, 4));
}

TEST(Donation, LetsALaunchOverwriteItsArgument) {
  const Pod pod = Pod::start({.processes = 0});  // So that a read shows the core's own memory.
  const Lease lease = pod.lease_core(0);
  Builder builder("twice", 1);
  const Program program = builder.build({builder.parameter(Shape(DType::f32, {1000})) * 2}).program;
  const Executable executable = lease.compile(program, DeviceAssignment(1, 1, {0}));
  std::vector<Argument> arguments = {lease.launch(executable, {lease.upload(counting({1000}))})[0]};
  const std::byte* const memory = std::get<Buffer>(arguments[0]).read().get().bytes().data();

  const Tensor copied = lease.launch(executable, arguments)[0].read().get();
  const Tensor overwritten =
      launch_donating(lease, executable, arguments, {}, [&] { arguments.clear(); })[0].read().get();

  EXPECT_EQ(overwritten.values<float>()[999], 4 * 999);
  EXPECT_EQ(overwritten, copied);
  EXPECT_NE(copied.bytes().data(), memory);
  EXPECT_EQ(overwritten.bytes().data(), memory);
}

TEST(NamedPods, AnInProcessOneServesOtherClientsToo) {
  const Pod pod = Pod::start({.processes = 0, .name = "in-process-" + std::to_string(::getpid())});
  const Pod guest = Pod::join(pod.name());

  EXPECT_EQ(guest.replicas().replicate(sum_over_replicas, {number(2)})[0].read().get(), number(16));
}

// A client for each host, as in multi-host JAX.
class Jobs : public OnAPod {
 protected:
  Launch add_up(const Lease& host, float value, double scale = 1) const {
    Builder builder("add_up", 8);
    const Program program = builder.build({ops::all_reduce(builder.parameter(Shape())) * scale}).program;
    return host.launch(host.compile(program, DeviceAssignment::first_cores(pod.topology(), 8)),
                       {host.upload(number(value))});
  }

  Pod second_client = Pod::join(pod.name());
  Lease first = pod.lease_host(0);
  std::optional<Lease> second = second_client.lease_host(1);
};

TEST_F(Jobs, ALaunchStartsOnceEveryHostHasMadeIt) {
  const Launch early = add_up(first, 1);
  EXPECT_TRUE(eventually([&] { return !pod.status().stalls.empty(); }));

  const Launch late = add_up(*second, 10);

  EXPECT_THAT(items(early[0].read_each().get()), ElementsAre(44, 44, 44, 44));
  EXPECT_THAT(late[0].cores(), ElementsAre(4, 5, 6, 7));
}

TEST_F(Jobs, HostsThatLaunchDifferentProgramsAreToldHow) {
  const Launch one = add_up(first, 1, 2);
  add_up(*second, 1, 3);

  EXPECT_TRUE(fails([&] { one.wait(); }, ErrorCode::deadlock, {"different programs", "host 0: 2", "host 1: 3"}));
}

TEST_F(Jobs, AHostThatHasExitedIsNamed) {
  const Launch launch = add_up(first, 1);

  second.reset();

  EXPECT_TRUE(fails([&] { launch.wait(); }, ErrorCode::deadlock, {"host 1: its script has exited"}));
}

TEST_F(Jobs, AHostInABarrierIsNamedOnceTheOtherWaitsForIt) {
  second->declare(HostActivity::in_barrier, "save.py:3");

  EXPECT_TRUE(fails([&] { add_up(first, 1).wait(); }, ErrorCode::deadlock, {"host 1", "barrier at save.py:3"}));
}

TEST_F(Jobs, AHostThatEndsFirstStillDoesItsShare) {
  add_up(*second, 10);
  [[maybe_unused]] const std::future<void> ending = std::async(std::launch::async, [&] { second.reset(); });

  EXPECT_EQ(add_up(first, 1)[0].read().get(), number(44));
}

}  // namespace
}  // namespace podsim::test
