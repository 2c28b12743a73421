// Op, and the module podsim.ops.
#include <nanobind/stl/pair.h>

#include <utility>

#include "choice.h"
#include "tracing.h"

namespace podsim::python {
namespace {

using OpOrNumber = std::variant<Op, double>;
using Unary = Op (*)(Op);
using Binary = Op (*)(Operand, Operand);

Operand operand(const OpOrNumber& value) {
  return std::visit([](auto either) { return Operand(either); }, value);
}

ops::Reduction reduction(const std::string& name) {
  return choose<ops::Reduction>("reduction", name, {"sum", "product", "min", "max", "all", "any"});
}

// HLO's division of integers truncates, and its remainder has the dividend's sign. Python's operators keep the meanings
// that they have in NumPy.

Op crosses_zero(Op remainder, const Operand& divisor) {
  const Operand is_negative = divisor.op ? Operand(*divisor.op < 0) : Operand(divisor.number < 0 ? 1 : 0);
  return ops::not_equal(remainder, 0) & ((remainder < 0) ^ is_negative);
}

Op modulo(Operand a, Operand b) {
  const Op remainder = a % b;
  return ops::select(crosses_zero(remainder, b), remainder + b, remainder);
}

Op floor_divide(Operand a, Operand b) {
  const Op remainder = a % b;
  const Op truncated = is_integer(remainder.dtype()) ? a / b : ops::floor((a - remainder) / b + 0.5);
  return truncated - ops::convert(crosses_zero(remainder, b), remainder.dtype());
}

Op true_divide(Operand a, Operand b) {
  const Op quotient = a / b;
  if (!is_integer(quotient.dtype())) return quotient;
  throw Error(ErrorCode::invalid_argument, "`/` of integers would be a float; use `//`, or ops.convert them first");
}

void bind_op(nb::module_& module) {
  nb::class_<TracedOp> op(module, "Op", "A value inside a computation. podsim.ops has the functions of it.");
  op.def_prop_ro("shape", [](Op x) { return x.shape(); })
      .def("__neg__", [](Op x) { return -x; })
      .def("__invert__", [](Op x) { return ~x; })
      .def("__matmul__", &ops::matmul)
      .def("__bool__", [](const TracedOp&) -> bool {
        throw nb::type_error("an Op has no value while it is traced; use ops.select or Scope.branch");
      });
  op.attr("__array_ufunc__") = nb::none();  // NumPy's scalars then leave arithmetic with an Op to the Op.

  const auto def = [&op](const std::string& name, Binary apply, bool reflect) {
    op.def(name.c_str(), [apply, reflect](Op x, const OpOrNumber& y) {
      return reflect ? apply(operand(y), x) : apply(x, operand(y));
    });
  };
  for (const auto& [name, apply] : std::initializer_list<std::pair<std::string, Binary>>{
           {"add", operator+}, {"sub", operator-}, {"mul", operator*}, {"truediv", true_divide}, {"floordiv", floor_divide}, {"mod", modulo},
           {"and", operator&}, {"or", operator|}, {"xor", operator^}, {"pow", ops::pow}}) {
    def("__" + name + "__", apply, false);
    def("__r" + name + "__", apply, true);
  }
  for (const auto& [name, apply] : std::initializer_list<std::pair<std::string, Binary>>{
           {"__eq__", ops::equal}, {"__ne__", ops::not_equal}, {"__lt__", operator<}, {"__le__", operator<=}, {"__gt__", operator>}, {"__ge__", operator>=}}) {
    def(name, apply, false);
  }
}

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, apply] : std::initializer_list<std::pair<const char*, Unary>>{{"abs", ops::abs},
                                                                                        {"sign", ops::sign},
                                                                                        {"floor", ops::floor},
                                                                                        {"ceil", ops::ceil},
                                                                                        {"exp", ops::exp},
                                                                                        {"log", ops::log},
                                                                                        {"sqrt", ops::sqrt},
                                                                                        {"rsqrt", ops::rsqrt},
                                                                                        {"tanh", ops::tanh},
                                                                                        {"logistic", ops::logistic},
                                                                                        {"sin", ops::sin},
                                                                                        {"cos", ops::cos}}) {
    module.def(name, apply, "x"_a);
  }
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Binary>>{{"equal", ops::equal},
                                                             {"not_equal", ops::not_equal},
                                                             {"maximum", ops::maximum},
                                                             {"minimum", ops::minimum}}) {
    module.def(
        name, [apply = function](const OpOrNumber& a, const OpOrNumber& b) { return apply(operand(a), operand(b)); },
        "a"_a, "b"_a);
  }
  module.def(
      "select",
      [](Op predicate, const OpOrNumber& a, const OpOrNumber& b) {
        return ops::select(predicate, operand(a), operand(b));
      },
      "predicate"_a, "if_true"_a, "if_false"_a);
  module.def(
      "clamp",
      [](const OpOrNumber& low, Op x, const OpOrNumber& high) { return ops::clamp(operand(low), x, operand(high)); },
      "low"_a, "x"_a, "high"_a);
  module.def("convert", &ops::convert, "x"_a, "dtype"_a);
}

void bind_movement(nb::module_& module) {
  module.def("reshape", &ops::reshape, "x"_a, "dims"_a);
  module.def(
      "transpose",
      [](Op x, const std::optional<Dims>& axes) { return axes ? ops::transpose(x, *axes) : ops::transpose(x); }, "x"_a,
      "permutation"_a = nb::none());
  module.def("broadcast_to", &ops::broadcast_to, "x"_a, "dims"_a);
  module.def("slice", &ops::slice, "x"_a, "starts"_a, "limits"_a, "strides"_a = nb::tuple());
  module.def("dynamic_slice", &ops::dynamic_slice, "x"_a, "starts"_a, "sizes"_a);
  module.def("dynamic_update_slice", &ops::dynamic_update_slice, "x"_a, "update"_a, "starts"_a);
  module.def("concatenate", &ops::concatenate, "parts"_a, "axis"_a = 0);
  module.def("reverse", &ops::reverse, "x"_a, "axes"_a);
  module.def(
      "pad",
      [](Op x, const OpOrNumber& value, const Dims& low, const Dims& high) {
        return ops::pad(x, operand(value), low, high);
      },
      "x"_a, "value"_a, "low"_a, "high"_a);
  module.def("take_rows", &ops::take_rows, "table"_a, "rows"_a);
}

void bind_reductions(nb::module_& module) {
  module.def(
      "reduce", [](Op x, const std::string& how, const Dims& axes) { return ops::reduce(x, reduction(how), axes); },
      "x"_a, "reduction"_a, "axes"_a, "`reduction` is 'sum', 'product', 'min', 'max', 'all' or 'any'.");
  module.def(
      "sum", [](Op x, const std::optional<Dims>& axes) { return axes ? ops::sum(x, *axes) : ops::sum(x); }, "x"_a,
      "axes"_a = nb::none());
  module.def(
      "mean", [](Op x, const std::optional<Dims>& axes) { return axes ? ops::mean(x, *axes) : ops::mean(x); }, "x"_a,
      "axes"_a = nb::none());
  module.def("argmax", &ops::argmax, "x"_a, "axis"_a);
}

void bind_collectives(nb::module_& module) {
  const auto groups = "groups"_a = nb::tuple();
  module.def(
      "all_reduce",
      [](Op x, const std::string& how, const ReplicaGroups& among) {
        return ops::all_reduce(x, reduction(how), among);
      },
      "x"_a, "reduction"_a = "sum", groups);
  module.def("all_mean", &ops::all_mean, "x"_a, groups);
  module.def("all_gather", &ops::all_gather, "x"_a, "axis"_a = 0, groups);
  module.def("reduce_scatter", &ops::reduce_scatter, "x"_a, "axis"_a = 0, groups);
  module.def("all_to_all", &ops::all_to_all, "x"_a, "split_axis"_a, "concat_axis"_a, groups);
  module.def("collective_permute", &ops::collective_permute, "x"_a, "sources_and_targets"_a);
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_op(module);
  nb::module_ functions = module.def_submodule("ops", "Each has the meaning of the HLO instruction of the same name.");
  bind_elementwise(functions);
  bind_movement(functions);
  bind_reductions(functions);
  bind_collectives(functions);
}

}  // namespace podsim::python
