// Makes handlers for vector instructions out of functions that compute one lane.
#pragma once

#include "../operands.h"
#include "../table.h"

// Calls compute(lane) for at least the active lanes. Unless they are few, it is faster to compute them all.
inline void for_lanes(Wave &wave, auto compute) {
  if (std::popcount(wave.exec()) <= 4) {
    for (int lane : LanesOf{wave.exec()}) compute(lane);
  } else {
    for (int lane = 0; lane < LANES; lane++) compute(lane);
  }
}

template <class Function, class... Types>
void compute_lanes(Wave &wave, const Instruction &in, const Source<Types> &...sources) {
  Result<std::invoke_result_t<Function, Types...>> result;
  for_lanes(wave, [&](int lane) { result.set(lane, Function{}(sources[lane]...)); });
  result.write(wave, in);
}

template <class Function, class Value, class A>
Handler lanewise_handler(Value (*)(A)) {
  return [](Wave &wave, const Instruction &in) {
    compute_lanes<Function>(wave, in, Source<A>(wave, in.operands[1]));
  };
}

template <class Function, class Value, class A, class B>
Handler lanewise_handler(Value (*)(A, B)) {
  return [](Wave &wave, const Instruction &in) {
    compute_lanes<Function>(wave, in, Source<A>(wave, in.operands[1]), Source<B>(wave, in.operands[2]));
  };
}

template <class Function, class Value, class A, class B, class C>
Handler lanewise_handler(Value (*)(A, B, C)) {
  return [](Wave &wave, const Instruction &in) {
    compute_lanes<Function>(wave, in, Source<A>(wave, in.operands[1]), Source<B>(wave, in.operands[2]),
                            Source<C>(wave, in.operands[3]));
  };
}

// The function's parameters are the sources, and its result goes to the destination. Their types say how wide
// each operand is, so spell out a 16-bit result, which C++ would widen. Modifiers need no code.
// The function may also be given the leftover values of inactive lanes, so it must not trap on any input.
template <class Function>
Handler lanewise(Function function) {
  return lanewise_handler<Function>(+function);
}

// For an integer instruction whose result wraps around, or saturates with the `clamp` modifier.
template <class T, class Function>
Handler saturating(Function) {
  return [](Wave &wave, const Instruction &in) {
    Source<T> a(wave, in.operands[1]), b(wave, in.operands[2]);
    Lanes<u32> result;
    if (in.clamp) {
      for_lanes(wave, [&](int lane) {
        result[lane] = to_bits(saturate<T>(Function{}(i64(a[lane]), i64(b[lane]))));
      });
    } else {
      for_lanes(wave, [&](int lane) { result[lane] = to_bits(T(Function{}(a[lane], b[lane]))); });
    }
    scatter(wave, in, result);
  };
}
