#include "pjrt/executable.h"

#include <algorithm>
#include <cstring>

#include "client/donation.h"
#include "pjrt/host_calls.h"
#include "pjrt/shard.h"
#include "pjrt/signal.h"
#include "pjrt/table.h"
#include "pjrt/translate.h"

namespace podsim::pjrt {
namespace {

Executable place(const Client& client, const Partitioned& partitioned) {
  const Program program = Program::from_hlo(partitioned.hlo, "<jax>");
  program.check_supported();
  std::vector<int> ordinals;
  ordinals.reserve(partitioned.device_ids.size());
  for (const int id : partitioned.device_ids) ordinals.push_back(client.core_with_id(id).ordinal);
  const int partitions = static_cast<int>(ordinals.size()) / partitioned.replicas;
  return client.connection()->lease.compile(program, DeviceAssignment(partitioned.replicas, partitions, ordinals));
}

void answer_for_compiled(Table& table) {
  using Count = Get<Compiled, std::size_t>;
  table.answer(Slot::executable_destroy, [](Use<Compiled>& call) { delete call.self; });
  table.answer(Slot::executable_name,
               [](Get<Compiled, Text>& call) { call.result = text_of(call.self->compilation->program().name()); });
  table.answer(Slot::executable_fingerprint, [](Get<Compiled, Text>& call) {
    call.result = text_of(call.self->compilation->program().fingerprint());
  });
  table.answer(Slot::executable_replicas,
               [](Count& call) { call.result = call.self->compilation->assignment().replicas(); });
  table.answer(Slot::executable_partitions,
               [](Count& call) { call.result = call.self->compilation->assignment().partitions(); });
  table.answer(Slot::executable_output_count,
               [](Count& call) { call.result = call.self->compilation->output_types().size; });
  table.answer(Slot::executable_code_size, [](Get<Compiled, std::int64_t>& call) { call.result = 0; });
  table.answer(Slot::executable_output_types,
               [](Get<Compiled, List<ElementType>>& call) { call.result = call.self->compilation->output_types(); });
  table.answer(Slot::executable_output_dimensions, [](Get<Compiled, OutputDimensions>& call) {
    call.result = call.self->compilation->output_dimensions();
  });
  table.answer(Slot::executable_output_memory_kinds, [](Get<Compiled, OutputMemoryKinds>& call) {
    call.result = call.self->compilation->output_memory_kinds();
  });
  table.answer(Slot::executable_cost_analysis,
               [](Get<Compiled, NamedValues>& call) { call.result = call.self->compilation->costs(); });
  table.answer(Slot::executable_memory_stats,
               [](Get<Compiled, CompiledMemoryStats>& call) { call.result = call.self->compilation->memory_stats(); });
  table.answer(Slot::executable_optimized_program, [](Get<Compiled, Code*>& call) {
    const std::string& bytes = call.self->compilation->module_with_config();
    // jaxlib asks first for the size alone.
    if (call.result->data != nullptr) bytes.copy(call.result->data, call.result->size);
    call.result->size = bytes.size();
    call.result->format = text_of("hlo_with_config");
  });
}

void answer_for_loaded(Table& table) {
  table.answer(Slot::client_compile, [](Compile& call) {
    Partitioned partitioned = call.self->hooks().partition({call.code->data, call.code->size}, view_of(call.options));
    call.result = new Loaded{std::make_shared<Compilation>(*call.self, std::move(partitioned))};
  });
  table.answer(Slot::loaded_destroy, [](Use<Loaded>& call) { delete call.self; });
  table.answer(Slot::loaded_delete, [](Use<Loaded>& call) { call.self->deleted = true; });
  table.answer(Slot::loaded_is_deleted, [](Get<Loaded, bool>& call) { call.result = call.self->deleted; });
  table.answer(Slot::loaded_executable,
               [](Get<Loaded, Compiled*>& call) { call.result = new Compiled{call.self->compilation}; });
  table.answer(Slot::loaded_addressable_devices,
               [](Get<Loaded, List<Core*>>& call) { call.result = list_of(call.self->compilation->local_cores()); });
  table.answer(Slot::loaded_execute, [](Execute& call) { call.self->compilation->execute(call); });
}

}  // namespace

Compilation::Compilation(Client& client, Partitioned partitioned)
    : client_(client), partitioned_(std::move(partitioned)), executable_(place(client, partitioned_)) {
  partitioned_.hlo = std::string();
  for (const int ordinal : assignment().ordinals()) {
    if (client.cores()[ordinal]->local_id < 0) continue;
    local_cores_.push_back(client.cores()[ordinal]);
    local_ordinals_.push_back(ordinal);
  }
  describe_outputs();
}

void Compilation::describe_outputs() {
  for (const Shape& shape : program().results()) {
    output_shapes_.push_back(std::make_shared<Shape>(shape));
    output_types_.push_back(element_type_of(shape.dtype()));
    output_dims_.insert(output_dims_.end(), shape.dims().begin(), shape.dims().end());
    output_ranks_.push_back(shape.dims().size());
  }
  partitioned_.output_memory_kinds.resize(output_shapes_.size(), "device");
  for (const std::string& kind : partitioned_.output_memory_kinds) {
    output_kinds_.push_back(kind.data());
    output_kind_sizes_.push_back(kind.size());
  }
}

OutputDimensions Compilation::output_dimensions() const {
  return {output_ranks_.size(), output_dims_.data(), output_ranks_.data()};
}

OutputMemoryKinds Compilation::output_memory_kinds() const {
  return {output_kinds_.size(), output_kinds_.data(), output_kind_sizes_.data()};
}

const Estimate& Compilation::estimated() {
  std::call_once(estimating_, [this] {
    estimate_ = estimate(program(), client_.topology(), assignment());
    costs_ = {{"flops", static_cast<float>(estimate_.flops)},
              {"bytes accessed", static_cast<float>(estimate_.bytes_accessed)},
              {"optimal_seconds", static_cast<float>(estimate_.step_seconds)}};
  });
  return estimate_;
}

NamedValues Compilation::costs() {
  estimated();
  return {costs_.size(), costs_.data()};
}

CompiledMemoryStats Compilation::memory_stats() {
  const Estimate& sizes = estimated();
  return {.device = {.arguments = static_cast<std::int64_t>(sizes.argument_bytes),
                     .outputs = static_cast<std::int64_t>(sizes.result_bytes),
                     .aliased = static_cast<std::int64_t>(sizes.aliased_bytes),
                     .temporaries = static_cast<std::int64_t>(sizes.temporary_bytes)}};
}

Argument Compilation::argument(const Execute& call, std::size_t position) const {
  // JAX passes an empty array for a token. Each core runs its launches in order, so any token will do.
  if (const Shape& parameter = program().parameters().at(position); parameter.dtype() == DType::token) {
    return client_.connection()->lease.upload(Tensor::zeros(parameter), local_ordinals_);
  }
  std::vector<Buffer> buffers;
  buffers.reserve(call.device_count);
  for (std::size_t device = 0; device < call.device_count; ++device) {
    buffers.push_back(call.arguments[device][position]->buffer());
  }
  const auto is_first = [&](const Buffer& buffer) { return buffer.state() == buffers.front().state(); };
  if (std::ranges::all_of(buffers, is_first)) return buffers.front();
  return buffers;
}

void Compilation::consume_donations(const Execute& call) const {
  const List<std::int64_t> kept = call.options->inputs_not_to_donate;
  for (const Donation& donation : program().donations()) {
    if (std::ranges::find(kept, donation.parameter) != kept.end()) continue;
    for (std::size_t device = 0; device < call.device_count; ++device) {
      call.arguments[device][donation.parameter]->delete_array();
    }
  }
}

void Compilation::execute(Execute& call) const {
  if (call.device_count == 0) return;
  client_.throw_if_job_failed();
  std::vector<Argument> arguments;
  arguments.reserve(call.argument_count);
  for (std::size_t position = 0; position < call.argument_count; ++position) {
    arguments.push_back(argument(call, position));
  }
  LaunchOptions options{.call_site = client_.hooks().call_site(), .traced = client_.traces()};
  const auto donate = [&] {
    consume_donations(call);
    arguments.clear();
  };
  Signal::Callback epilogue;
  if (call.options->send_count + call.options->recv_count > 0) {
    const auto calls =
        std::make_shared<HostCalls>(*call.options, local_ordinals_, assignment(), partitioned_.caller_of_channel);
    options.on_host_call = [calls](const HostCall& host_call) { return (*calls)(host_call); };
    epilogue = [calls](const std::optional<Error>& error) {
      if (error) calls->stop();
    };
  }
  const Launch launch = launch_donating(client_.connection()->lease, executable_, arguments, options, donate);
  client_.watch(launch, executable_);

  for (std::size_t device = 0; device < call.device_count; ++device) {
    for (std::size_t output = 0; output < output_shapes_.size(); ++output) {
      Memory& memory = local_cores_[device]->memory(partitioned_.output_memory_kinds[output]);
      call.outputs[device][output] = new Shard(memory, output_shapes_[output], launch[output], device);
    }
    if (call.done != nullptr) call.done[device] = new Signal(launch, epilogue);
  }
}

void answer_for_executables(Table& table) {
  answer_for_compiled(table);
  answer_for_loaded(table);
}

}  // namespace podsim::pjrt
