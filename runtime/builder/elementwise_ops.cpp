#include "base/text.h"
#include "builder/arrays.h"
#include "builder/tracer.h"
#include "ir/op_table.h"

namespace podsim {
namespace {

using ir::Opcode;
using Direction = ir::Comparison::Direction;

// Gives the operands common dimensions. Numbers take the type of `like`.
Ops broadcast_together(Opcode opcode, std::initializer_list<Operand> operands, Op like) {
  Ops result;
  Dims dims;
  for (const Operand& operand : operands) {
    result.push_back(ops::as_op(operand, like, to_string(opcode)));
    dims = ops::broadcast_dims(like, to_string(opcode), std::move(dims), result.back().dims());
  }
  for (Op& op : result) op = ops::broadcast_to(op, dims);
  return result;
}

Ops broadcast_pair(Opcode opcode, const Operand& a, const Operand& b) {
  if (!a.op && !b.op) refuse("{} of two numbers: make one an Op with Builder::scalar", opcode);
  return broadcast_together(opcode, {a, b}, a.op ? *a.op : *b.op);
}

}  // namespace

Op unary(Opcode opcode, Op x) { return emit(opcode, {x}); }
Op binary(Opcode opcode, Operand a, Operand b) { return emit(opcode, broadcast_pair(opcode, a, b)); }

Op compare(ir::Comparison comparison, Operand a, Operand b) {
  return emit(Opcode::compare, broadcast_pair(Opcode::compare, a, b), comparison);
}

Op operator+(Operand a, Operand b) { return binary(Opcode::add, a, b); }
Op operator-(Operand a, Operand b) { return binary(Opcode::subtract, a, b); }
Op operator*(Operand a, Operand b) { return binary(Opcode::multiply, a, b); }
Op operator/(Operand a, Operand b) { return binary(Opcode::divide, a, b); }
Op operator%(Operand a, Operand b) { return binary(Opcode::remainder, a, b); }
Op operator&(Operand a, Operand b) { return binary(Opcode::bitwise_and, a, b); }
Op operator|(Operand a, Operand b) { return binary(Opcode::bitwise_or, a, b); }
Op operator^(Operand a, Operand b) { return binary(Opcode::bitwise_xor, a, b); }
Op operator<(Operand a, Operand b) { return compare({Direction::lt}, a, b); }
Op operator<=(Operand a, Operand b) { return compare({Direction::le}, a, b); }
Op operator>(Operand a, Operand b) { return compare({Direction::gt}, a, b); }
Op operator>=(Operand a, Operand b) { return compare({Direction::ge}, a, b); }
Op operator-(Op x) { return unary(Opcode::negate, x); }
Op operator~(Op x) { return unary(Opcode::bitwise_not, x); }

namespace ops {

void refuse_op(Op x, std::string_view op, std::string_view cause) { Tracer::of(x.builder()).refuse_op(op, cause); }

Op as_op(const Operand& operand, Op like, std::string_view op) {
  if (operand.op) return *operand.op;
  const Tensor value = Tensor::full(Shape(like.dtype(), {}), operand.number);
  if (!is_floating(like.dtype()) && !is_complex(like.dtype()) && value.item() != operand.number) {
    refuse_op(
        like, op,
        fmt::format("{} is not a value of type {}; convert the other operand first", operand.number, like.dtype()));
  }
  if (is_integer(like.dtype()) && std::abs(operand.number) >= 0x1p53) {
    refuse_op(like, op,
              fmt::format("{} may have been rounded on its way here; give it as a constant of type {}", operand.number,
                          like.dtype()));
  }
  return like.builder().constant(value);
}

Op equal(Operand a, Operand b) { return compare({Direction::eq}, a, b); }
Op not_equal(Operand a, Operand b) { return compare({Direction::ne}, a, b); }
Op maximum(Operand a, Operand b) { return binary(Opcode::maximum, a, b); }
Op minimum(Operand a, Operand b) { return binary(Opcode::minimum, a, b); }
Op pow(Operand a, Operand b) { return binary(Opcode::power, a, b); }

Op select(Op predicate, Operand if_true, Operand if_false) {
  if (!if_true.op && !if_false.op) if_true = predicate.builder().scalar(DType::f32, if_true.number);
  const Op like = if_true.op ? *if_true.op : *if_false.op;
  return emit(Opcode::select, broadcast_together(Opcode::select, {predicate, if_true, if_false}, like));
}

Op clamp(Operand low, Op x, Operand high) {
  return emit(Opcode::clamp, broadcast_together(Opcode::clamp, {low, x, high}, x));
}

Op convert(Op x, DType dtype) { return x.dtype() == dtype ? x : emit(Opcode::convert, {x}, {}, Shape(dtype, {})); }

Op abs(Op x) { return unary(Opcode::abs, x); }
Op sign(Op x) { return unary(Opcode::sign, x); }
Op floor(Op x) { return unary(Opcode::floor, x); }
Op ceil(Op x) { return unary(Opcode::ceil, x); }
Op exp(Op x) { return unary(Opcode::exponential, x); }
Op log(Op x) { return unary(Opcode::log, x); }
Op sqrt(Op x) { return unary(Opcode::sqrt, x); }
Op rsqrt(Op x) { return unary(Opcode::rsqrt, x); }
Op tanh(Op x) { return unary(Opcode::tanh, x); }
Op logistic(Op x) { return unary(Opcode::logistic, x); }
Op sin(Op x) { return unary(Opcode::sine, x); }
Op cos(Op x) { return unary(Opcode::cosine, x); }

}  // namespace ops
}  // namespace podsim
