#include "kernels/fused_loop.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

#include "kernels/tiles.h"

namespace podsim::kernels {
namespace {

constexpr std::int64_t cache_bytes = 24 << 10;
constexpr std::int64_t second_cache_bytes = 1 << 20;
constexpr std::int64_t best_piece_bytes = 96 << 10;
constexpr std::int64_t best_intake_bytes = 32 << 10;
constexpr std::size_t many_ops = 6;  // A shorter loop keeps the caches busy unaided, and gains only on main memory.

// The number of elements after which a view repeats itself.
std::int64_t period_of(const Strided& layout) {
  std::int64_t period = 1;
  for (std::size_t i = 0; i < layout.dims.size(); ++i) {
    if (period > 1 || layout.strides[i] != 0) period *= layout.dims[i];
  }
  return period;
}

class BlockedLoop : public std::enable_shared_from_this<BlockedLoop> {
 public:
  explicit BlockedLoop(const FusedLoop& loop) : count_(loop.count), row_(loop.row) {
    for (const FusedLoop::Input& input : loop.inputs) add_input(input);
    add_ops(loop);
    const std::int64_t fitting = std::bit_floor<std::uint64_t>(cache_bytes / (room_width_ + memory_width_));
    block_ = std::min(round_up(std::clamp<std::int64_t>(fitting, 256, 2048), row_), count_);
    for (Gather& gather : gathers_) gather.is_steady = block_ % gather.period == 0;
    const std::int64_t least_bytes = ops_.size() >= many_ops ? second_cache_bytes / 4 : 8 * second_cache_bytes;
    if (ops_.size() > 1 && count_ * memory_width_ >= least_bytes) share_out_prefetches();
  }

  void operator()(const Arguments& arguments) const {
    const std::int64_t task = arguments.threads > 1 ? block_ * items_per_task(block_ * memory_width_) : count_;
    for_each_tile(count_, task, arguments.threads,
                  [&](std::int64_t first, std::int64_t count) { run(arguments, first, first + count); });
  }

  // Of a loop with one output, which is not a fold.
  Pieces split() const {
    const std::int64_t width = homes_.back().width, size = block_ * divide_up(best_piece_bytes, block_ * width);
    return {size * width, [self = shared_from_this(), size](auto inputs, std::int64_t index, std::byte* piece) {
              self->run_piece({inputs, {&piece, 1}}, {Home::Kind::output, 0}, index * size, size);
            }};
  }

  std::optional<Intake> intake(std::size_t operand, std::size_t bytes) const {
    const Argument piece{Home::Kind::input, operand};
    const std::int64_t width = static_cast<std::int64_t>(bytes) / count_;
    const auto is_part = [&](const Home& home) {
      return piece.holds(home) && (home.width != width || std::cmp_not_equal(count_ * width, bytes));
    };
    if (std::ranges::count(gathers_, operand, &Gather::operand) != 0 || std::ranges::any_of(homes_, is_part)) return {};
    const std::int64_t size = block_ * divide_up(best_intake_bytes, block_ * width);
    return Intake{size * width,
                  [self = shared_from_this(), piece, size](const Arguments& arguments, std::int64_t index) {
                    self->run_piece(arguments, piece, index * size, size);
                  }};
  }

 private:
  // Where a value's block is.
  struct Home {
    enum class Kind : std::uint8_t { input, output, room };

    Kind kind;
    std::size_t argument;
    std::int64_t offset;  // In an input, in bytes; in the room, in bytes an element.
    std::int64_t width;
  };

  // One of the kernel's inputs or outputs.
  struct Argument {
    Home::Kind kind;
    std::size_t index;
    bool holds(const Home& home) const { return home.kind == kind && home.argument == index; }
  };

  // A strided input, which is copied into the room.
  struct Gather {
    std::size_t value, operand;
    std::int64_t offset, period;
    StridedView view;
    bool is_steady = false;  // Whether all its blocks are the same.
  };

  // Part of a value's next block, counted in bytes.
  struct Prefetch {
    std::size_t value;
    std::int64_t offset, size;
  };

  struct Op {
    ElementLoop loop;
    VectorFold fold;
    float initial;
    std::array<std::uint32_t, 3> sources;
    std::vector<Prefetch> prefetches{};
  };

  struct Cursor {
    std::byte* start;
    std::int64_t pace;  // Bytes an element; none in the room.
    std::int64_t origin = 0;

    std::byte* at(std::int64_t element) const { return start + (element - origin) * pace; }
  };

  Home take_room(std::int64_t width) {
    room_width_ += width;
    return {Home::Kind::room, 0, room_width_ - width, width};
  }

  void add_input(const FusedLoop::Input& input) {
    const std::int64_t offset = input.layout.offset * input.width;
    if (input.layout.is_dense()) {
      homes_.push_back({Home::Kind::input, input.operand, offset, input.width});
      memory_width_ += input.width;
    } else {
      const StridedView view(input.width, input.layout.dims, input.layout.strides);
      gathers_.push_back({homes_.size(), input.operand, offset, period_of(input.layout), view});
      homes_.push_back(take_room(input.width));
    }
  }

  void add_ops(const FusedLoop& loop) {
    std::vector<int> reads_left(loop.inputs.size() + loop.ops.size());
    for (const FusedLoop::Op& op : loop.ops) {
      for (const std::size_t source : op.sources) ++reads_left[source];
    }
    std::vector<Home> vacant;
    std::size_t outputs = 0;
    for (const FusedLoop::Op& op : loop.ops) {
      std::ranges::copy(op.sources, ops_.emplace_back(Op{op.loop, op.fold, op.initial, {}}).sources.begin());
      for (const std::size_t source : op.sources) {
        const bool is_temporary = source >= loop.inputs.size() && homes_[source].kind == Home::Kind::room;
        if (--reads_left[source] == 0 && is_temporary) vacant.push_back(homes_[source]);
      }
      if (op.is_output) {
        homes_.push_back({Home::Kind::output, outputs++, 0, op.width});
        memory_width_ += op.width;
      } else if (const auto home = std::ranges::find(vacant, op.width, &Home::width); home != vacant.end()) {
        homes_.push_back(*home);
        vacant.erase(home);
      } else {
        homes_.push_back(take_room(op.width));
      }
    }
  }

  // Most ops touch only the room, and the memory would lie idle meanwhile. So each asks for its share of the next
  // block.
  void share_out_prefetches() {
    const std::int64_t share = round_up(divide_up(block_ * memory_width_, std::ssize(ops_)), cache_line_bytes);
    const std::size_t first_op = homes_.size() - ops_.size();
    std::int64_t given = 0;
    for (std::size_t value = 0; value < homes_.size(); ++value) {
      if (homes_[value].kind == Home::Kind::room || (value >= first_op && ops_[value - first_op].fold != nullptr))
        continue;
      for (std::int64_t offset = 0, end = block_ * homes_[value].width; offset < end;) {
        const std::int64_t size = std::min(end - offset, share - given % share);
        ops_[given / share].prefetches.push_back({value, offset, size});
        offset += size;
        given += size;
      }
    }
  }

  void run_piece(const Arguments& arguments, Argument piece, std::int64_t first, std::int64_t size) const {
    run(arguments, first, std::min(first + size, count_), piece);
  }

  // The pointer to a `piece` is to its element `begin`.
  void run(const Arguments& arguments, std::int64_t begin, std::int64_t end, std::optional<Argument> piece = {}) const {
    const std::int64_t capacity = round_up(block_, 64);
    Scratch room(capacity * room_width_ + std::ssize(homes_) * static_cast<std::int64_t>(sizeof(Cursor)));
    auto* const cursors = reinterpret_cast<Cursor*>(room.data() + capacity * room_width_);
    std::ranges::transform(homes_, cursors, [&](const Home& home) -> Cursor {
      if (home.kind == Home::Kind::room) return {room.data() + home.offset * capacity, 0};
      const std::int64_t origin = piece && piece->holds(home) ? begin : 0;
      if (home.kind == Home::Kind::output) return {arguments.outputs[home.argument], home.width, origin};
      return {const_cast<std::byte*>(arguments.inputs[home.argument]) + home.offset, home.width, origin};
    });

    for (std::int64_t first = begin; first < end; first += block_) {
      const std::int64_t size = std::min(block_, end - first);
      for (const Gather& gather : gathers_) {
        if (gather.is_steady && first != begin) continue;
        gather.view.read(arguments.inputs[gather.operand] + gather.offset, first, size, cursors[gather.value].start);
      }
      const Cursor* result = cursors + homes_.size() - ops_.size();
      for (const Op& op : ops_) {
        for (const Prefetch& part : op.prefetches)
          prefetch(cursors[part.value].at(first + size) + part.offset, part.size);
        const std::array<const void*, 3> sources = {cursors[op.sources[0]].at(first), cursors[op.sources[1]].at(first),
                                                    cursors[op.sources[2]].at(first)};
        if (op.fold == nullptr) {
          op.loop(sources.data(), result->at(first), size);
        } else {
          op.fold(static_cast<const float*>(sources[0]), reinterpret_cast<float*>(result->at(first / row_)),
                  {.matrices = size / row_, .source_stride = row_, .target_stride = 1, .rows = row_}, &op.initial);
        }
        ++result;
      }
    }
  }

  std::int64_t count_, row_;
  std::int64_t block_ = 0;
  std::int64_t room_width_ = 0, memory_width_ = 0;  // Bytes an element, of all the values that live there.
  std::vector<Home> homes_;
  std::vector<Gather> gathers_;
  std::vector<Op> ops_;
};

}  // namespace

Kernel fused_kernel(const FusedLoop& loop) {
  const auto blocked = std::make_shared<const BlockedLoop>(loop);
  Kernel kernel{[blocked](const Arguments& arguments) { (*blocked)(arguments); }};
  if (loop.row == 1 && std::ranges::count(loop.ops, true, &FusedLoop::Op::is_output) == 1) {
    kernel.split = std::bind_front(&BlockedLoop::split, blocked);
  }
  kernel.intake = std::bind_front(&BlockedLoop::intake, blocked);
  return kernel;
}

}  // namespace podsim::kernels
