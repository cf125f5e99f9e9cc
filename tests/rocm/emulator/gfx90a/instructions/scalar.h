// Makes handlers for scalar instructions out of plain functions.
#pragma once

#include <utility>

#include "../operands.h"
#include "../table.h"

// The result of an instruction that also sets SCC, the scalar condition code.
template <class T>
struct WithScc {
  T value;
  bool scc;
};

// SCC as an input: name it as the function's last parameter.
struct Scc {
  bool set;
};

template <class T>
WithScc<T> scc_if_nonzero(T value) {
  return {value, value != 0};
}

template <class T>
WithScc<T> scc_if_overflow(i64 exact) {
  return {T(exact), T(exact) != exact};
}

template <class T>
void write_scalar(Wave &wave, const Operand &operand, WithScc<T> result) {
  write_scalar(wave, operand, result.value);
  wave.scc() = result.scc;
}

template <>
inline Scc read_scalar<Scc>(const Wave &wave, const Operand &) {
  return {wave.sgpr[SCC] != 0};
}

template <class Function, class Value, class... Parameters, size_t... Index>
Handler scalar_handler(Value (*)(Parameters...), std::index_sequence<Index...>) {
  return [](Wave &wave, const Instruction &in) {
    write_scalar(wave, in.operands[0], Function{}(read_scalar<Parameters>(wave, in.operands[1 + Index])...));
  };
}

// The function's parameters are the sources, and its result goes to the destination. Their types say how wide
// each operand is.
template <class Function>
Handler scalar(Function function) {
  return []<class Value, class... Parameters>(Value (*signature)(Parameters...)) {
    return scalar_handler<Function>(signature, std::index_sequence_for<Parameters...>{});
  }(+function);
}
