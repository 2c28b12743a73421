// Launches of programs. All that can be checked without the cores is checked here, and refused at once.
#include "base/overloaded.h"
#include "base/text.h"
#include "client/donation.h"
#include "client/handles.h"
#include "hlo/transport.h"
#include "protocol/stream.h"

namespace podsim {
namespace {

// Turns a caller's arguments and updates into handles.
class Binder {
 public:
  Binder(const LeaseRef& lease, const ExecutableState& executable)
      : lease_(lease), program_(executable.program), cores_(*executable.cores) {}

  protocol::Argument bind(const Argument& argument, std::size_t index) const {
    const auto bind_each = [&](const std::vector<Buffer>& buffers) {
      if (buffers.size() != cores_.ordinals.size()) {
        refuse("argument {} of '{}' has {}, but the launch has {}", index, program_.name(),
               count_of(std::ssize(buffers), "buffer"), count_of(std::ssize(cores_.ordinals), "core"));
      }
      protocol::Argument bound;
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        const BufferState& buffer = *buffers[i].state();
        check(buffer, index, buffer.cores->has(cores_.ordinals[i]), std::span(&cores_.ordinals[i], 1));
        bound.buffers.push_back(buffer.handle.number());
      }
      return bound;
    };
    const auto handle_of = [&](const Holding& holding) {
      check(holding, index, holding.cores->covers(cores_), cores_.sorted);
      return holding.handle.number();
    };
    return std::visit(
        Overloaded{
            [&](const Buffer& buffer) { return protocol::Argument{.buffers = {handle_of(*buffer.state())}}; },
            [&](const Variable& variable) { return protocol::Argument{.variable = handle_of(*variable.state())}; },
            bind_each},
        argument);
  }

  // For each result, the variable that it updates, or zero.
  std::vector<protocol::Handle> bind(const std::vector<LaunchOptions::Update>& updates) const {
    const std::vector<Shape>& results = program_.results();
    std::vector<protocol::Handle> variables(results.size());
    for (const auto& [result, variable] : updates) {
      const VariableState& state = *variable.state();
      const auto refuse_update = [&, result = result](std::string_view cause) {
        refuse("result {} of '{}' cannot update variable '{}': {}", result, program_.name(), state.name, cause);
      };
      if (result < 0 || result >= std::ssize(results))
        refuse_update("the program has " + count_of(std::ssize(results), "result"));
      if (results[result] != state.shape) {
        refuse_update(
            fmt::format("it is {}, and each core's share of the variable is {}", results[result], state.shape));
      }
      if (state.lease != lease_ || state.cores->sorted != cores_.sorted) {
        refuse_update(fmt::format("the launch is on {}, and an update needs exactly the variable's, {}",
                                  name_numbers("core", cores_.sorted), name_numbers("core", state.cores->sorted)));
      }
      if (variables[result] != 0 || std::ranges::count(variables, state.handle.number()) > 0) {
        refuse_update("one or the other is in two updates");
      }
      variables[result] = state.handle.number();
    }
    return variables;
  }

 private:
  void check(const Holding& holding, std::size_t index, bool is_there, std::span<const int> needed) const {
    if (holding.shape != program_.parameters()[index]) {
      refuse("argument {} of '{}' is {}, but the program takes {}", index, program_.name(), holding.shape,
             program_.parameters()[index]);
    }
    if (holding.lease != lease_) refuse("argument {} of '{}' belongs to another lease", index, program_.name());
    if (!is_there) {
      refuse("argument {} of '{}' is on {}, but is needed on {}", index, program_.name(),
             name_numbers("core", holding.cores->sorted), name_numbers("core", {needed.begin(), needed.end()}));
    }
  }

  const LeaseRef& lease_;
  const Program& program_;
  const CoreSet& cores_;
};

// A host's lease launches only its own share of an assignment.
Cores launched_cores(const LeaseState& lease, const DeviceAssignment& assignment) {
  if (lease.host < 0) return lease.own_cores(assignment.ordinals());
  const Topology& topology = lease.session->topology();
  std::vector<int> own;
  for (const int core : assignment.ordinals()) {
    if (core < 0 || core >= topology.core_count()) {
      refuse("there is no core {}: a {} has {}", core, topology.name(), count_of(topology.core_count(), "core"));
    }
    if (lease.cores->has(core)) own.push_back(core);
  }
  if (own.empty()) refuse("the device assignment has no core of host {}", lease.host);
  return lease.own_cores(std::move(own));
}

}  // namespace

const Program& Executable::program() const { return state_->program; }
const DeviceAssignment& Executable::assignment() const { return state_->assignment; }

Executable Lease::compile(const Program& program, const DeviceAssignment& assignment) const {
  Session& session = *state()->session;
  program.check_supported();
  if (program.partition_count() > 1 && program.partition_count() != assignment.partitions()) {
    refuse("'{}' has {}, but the device assignment has {} a replica", program.name(),
           count_of(program.partition_count(), "partition"), count_of(assignment.partitions(), "core"));
  }
  protocol::PlacedProgram placed{.name = program.name(),
                                 .fingerprint = program.fingerprint(),
                                 .pieces = hlo::pack(program.module()),
                                 .partitions = assignment.partitions(),
                                 .cores = assignment.ordinals(),
                                 .precision = session.options().matmul_precision};
  std::uint64_t size = 0;
  for (const Bytes& piece : placed.pieces) size += piece.size();
  if (size > protocol::max_control_bytes) {
    fail(ErrorCode::resource_exhausted,
         "'{}' is {}, which is past the limit of {}; pass its large constants as arguments", program.name(),
         format_bytes(size), format_bytes(protocol::max_control_bytes));
  }
  auto executable =
      std::make_shared<const ExecutableState>(program, assignment, launched_cores(*state_, assignment), *state_);
  session.tell(protocol::DefineProgram{executable->handle.number(), std::move(placed)});
  return Executable(std::move(executable));
}

Launch Lease::launch(const Executable& executable, const std::vector<Argument>& arguments,
                     const LaunchOptions& options) const {
  return launch_donating(*this, executable, arguments, options, nullptr);
}

Launch launch_donating(const Lease& lease, const Executable& executable, const std::vector<Argument>& arguments,
                       const LaunchOptions& options, const std::function<void()>& donate) {
  const LeaseRef& state = lease.state();
  const ExecutableState& compiled = *executable.state();
  const Program& program = compiled.program;
  Session& session = *state->session;
  if (compiled.handle.session() != state->session || !state->cores->covers(*compiled.cores)) {
    refuse("'{}' was compiled for the cores of another lease", program.name());
  }
  if (arguments.size() != program.parameters().size()) {
    refuse("'{}' takes {}, but was given {}", program.name(), count_of(std::ssize(program.parameters()), "argument"),
           arguments.size());
  }
  if (options.steps < 1) refuse("a launch of '{}' needs at least one step, not {}", program.name(), options.steps);

  const Binder binder(state, compiled);
  protocol::Submit submit{.lease = state->id,
                          .program = compiled.handle.number(),
                          .steps = options.steps,
                          .traced = options.traced,
                          .call_site = options.call_site,
                          .first_step = options.first_step};
  for (std::size_t i = 0; i < arguments.size(); ++i) submit.arguments.push_back(binder.bind(arguments[i], i));
  std::vector<Buffer> results;
  for (const protocol::Handle variable : binder.bind(options.updates)) {
    if (variable == 0) {
      results.emplace_back(
          std::make_shared<BufferState>(state, program.results()[submit.results.size()], compiled.cores));
    }
    submit.results.push_back(
        {variable == 0 ? results.back().state()->handle.number() : session.new_number(), variable});
  }
  const Event done(session.submit(std::move(submit), compiled.cores, {}, options.on_host_call, donate));
  for (const Buffer& result : results) result.state()->ready = done;
  return {done, std::move(results), compiled.assignment.partitions()};
}

const Buffer& Launch::operator[](std::size_t result) const {
  if (result >= results_.size()) {
    refuse("the launch has {}, so there is no result {}", count_of(std::ssize(results_), "result"), result);
  }
  return results_[result];
}

Future<std::vector<Tensor>> Launch::per_replica(std::size_t result) const {
  const Buffer& buffer = (*this)[result];
  return read_cores(*buffer.state(), first_core_of_each_replica(buffer.cores(), partitions_));
}

Future<Tensor> Launch::joined(std::size_t result, std::int64_t axis) const {
  const Shape& shape = (*this)[result].shape();
  if (axis < -shape.rank() || axis >= shape.rank()) {
    refuse("result {} is {}, which has no axis {} to join along", result, shape, axis);
  }
  if (axis < 0) axis += shape.rank();
  return per_replica(result).map([axis](const std::vector<Tensor>& parts) { return concatenate(parts, axis); });
}

std::vector<CoreSpan> Launch::timeline() const {
  wait();
  std::vector<CoreSpan> spans = state()->spans;
  std::ranges::stable_sort(spans, {}, &CoreSpan::core);
  return spans;
}

void Launch::cancel() const {
  if (ready()) return;
  state()->session->tell(protocol::Cancel{state()->ticket, {ErrorCode::cancelled, "the launch was cancelled"}});
}

}  // namespace podsim
