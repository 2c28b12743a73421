#include "tensorflow/lowering/value.h"

#include <podsim/ops.h>

#include <algorithm>

#include "base/fail.h"

namespace podsim::tensorflow {
namespace {

using Kind = Value::Kind;

bool has_shape(const Value& value) { return value.kind == Kind::array || value.kind == Kind::constant; }

template <typename Change>
void change_dims(Layout& layout, const Change& change) {
  if (!has_shape(layout)) {
    for (Layout& part : layout.parts) change_dims(part, change);
    return;
  }
  Dims dims = layout.shape.dims();
  change(dims);
  layout.shape = {layout.shape.dtype(), dims};
  layout.parts.clear();
}

void append_arrays(const Value& value, const Layout& layout, Builder& builder, Ops& arrays) {
  if (layout.kind != Kind::array) {
    for (std::size_t i = 0; i < layout.parts.size(); ++i) {
      append_arrays(i < value.parts.size() ? value.parts[i] : Value(), layout.parts[i], builder, arrays);
    }
  } else if (value.kind == Kind::constant) {
    arrays.push_back(ops::broadcast_to(builder.constant(*value.constant), layout.shape.dims()));
  } else {
    arrays.push_back(value.kind == Kind::array ? value.op : builder.full(layout.shape, 0));
  }
}

void take_arrays(Layout& layout, Ops::const_iterator& next) {
  if (layout.kind == Kind::array) layout = *next++;
  for (Layout& part : layout.parts) take_arrays(part, next);
}

}  // namespace

std::string to_string(const Value& value) {
  switch (value.kind) {
    case Kind::array:
    case Kind::constant:
      return to_string(value.shape);
    case Kind::rows:
      return "at most " + to_string(value.parts[0]);
    case Kind::size:
      return to_string(value.parts[0]);
    case Kind::text:
      return "a string";
    case Kind::handle:
    case Kind::reference:
      return "a variable";
    case Kind::list:
      return fmt::format("a list with room for {}", value.capacity);
    case Kind::optional:
    case Kind::per_branch:
      return "an optional";
    case Kind::per_replica:
      return "a value for each replica";
    default:
      return "nothing";
  }
}

Value with_constants(Value value) {
  if (value.kind != Kind::array || !is_integer(value.shape.dtype()) || value.shape.element_count() > Shape::max_rank) {
    return value;
  }
  value.constant = value.op.builder().constant_value(value.op);
  if (value.constant) value.kind = Kind::constant;
  value.parts.clear();
  return value;
}

Layout common_layout(const Layout& a, const Layout& b) {
  if (a.kind == Kind::absent || b.kind == Kind::absent) return a.kind == Kind::absent ? b : a;
  const bool agree = has_shape(a) ? has_shape(b) && a.shape == b.shape
                                  : a.kind == b.kind && a.variables == b.variables && a.capacity == b.capacity;
  if (!agree && a.kind == Kind::list && b.kind == Kind::list) {
    fail(ErrorCode::unimplemented,
         "how long a list grows is not known until the graph runs, but a core needs fixed shapes; give a TensorArray "
         "its size, and a loop that is differentiated its maximum_iterations");
  }
  if (!agree) {
    fail(ErrorCode::unimplemented, "one value is {} at one time and {} at another, but a core needs fixed shapes", a,
         a.is_variable() && b.is_variable() ? "another variable" : to_string(b));
  }
  Layout joined = a;
  joined.is_distinct = a.is_distinct && b.is_distinct;
  if (a.words != b.words) joined.words.clear();
  if (has_shape(a)) {
    if (b.kind == Kind::array || a.constant != b.constant) joined.kind = Kind::array;
    joined.parts.clear();
    return joined;
  }
  joined.parts.resize(std::max(a.parts.size(), b.parts.size()));
  for (std::size_t i = 0; i < b.parts.size(); ++i) joined.parts[i] = common_layout(joined.parts[i], b.parts[i]);
  return joined;
}

bool same_layout(const Layout& a, const Layout& b) {
  return a.kind == b.kind && (has_shape(a) || std::ranges::equal(a.parts, b.parts, same_layout));
}

Layout stacked(Layout layout, std::int64_t count) {
  change_dims(layout, [&](Dims& dims) { dims.insert(dims.begin(), count); });
  return layout;
}

Layout unstacked(Layout layout) {
  change_dims(layout, [](Dims& dims) { dims.erase(dims.begin()); });
  return layout;
}

Ops flatten(const Value& value, const Layout& layout, Builder& builder) {
  Ops arrays;
  append_arrays(value, layout, builder, arrays);
  return arrays;
}

Value unflatten(Layout layout, const Ops& arrays) {
  auto next = arrays.begin();
  take_arrays(layout, next);
  return layout;
}

}  // namespace podsim::tensorflow
