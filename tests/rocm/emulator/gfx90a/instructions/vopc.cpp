// VOPC: vector comparisons, which give a mask. The v_cmpx form of each also writes the mask to EXEC.

#include "vector.h"

namespace {

template <class Function, class A, class B>
void compare(Wave &wave, const Instruction &in) {
  Source<A> a(wave, in.operands[1]);
  Source<B> b(wave, in.operands[2]);
  Lanes<u32> flags;
  for (int lane = 0; lane < LANES; lane++) flags[lane] = Function{}(a[lane], b[lane]);
  write_mask(wave, in.operands[0], flags);
}

template <Handler comparison>
void compare_and_mask(Wave &wave, const Instruction &in) {
  comparison(wave, in);
  wave.exec() = read_scalar<u64>(wave, in.operands[0]);
}

template <class A, class B = A, class Function>
void define_comparison(const char *test, const char *type, Function) {
  std::string suffix = std::string(test) + "_" + type;
  define("v_cmp_" + suffix, compare<Function, A, B>);
  define("v_cmpx_" + suffix, compare_and_mask<compare<Function, A, B>>);
}

// The classes are, from bit 0: signalling NaN, quiet NaN; negative infinity, normal, subnormal and zero; and
// positive zero, subnormal, normal and infinity.
template <class T>
int class_of(T value) {
  constexpr int FRACTION_BITS = sizeof(T) == 2 ? 10 : sizeof(T) == 4 ? 23 : 52;
  u64 magnitude = to_bits(value) & low_bits(8 * sizeof(T) - 1);
  u64 infinity = low_bits(8 * sizeof(T) - 1) & ~low_bits(FRACTION_BITS);
  if (magnitude > infinity) return magnitude >> (FRACTION_BITS - 1) & 1;
  int rank = (magnitude > 0) + (magnitude > low_bits(FRACTION_BITS)) + (magnitude == infinity);
  return sign_bit(value) ? 5 - rank : 6 + rank;
}

template <class T>
void define_comparisons(const char *type) {
  define_comparison<T>("lt", type, [](T a, T b) { return a < b; });
  define_comparison<T>("le", type, [](T a, T b) { return a <= b; });
  define_comparison<T>("eq", type, [](T a, T b) { return a == b; });
  define_comparison<T>("ge", type, [](T a, T b) { return a >= b; });
  define_comparison<T>("gt", type, [](T a, T b) { return a > b; });
  define_comparison<T>(is_float<T> ? "neq" : "ne", type, [](T a, T b) { return a != b; });
  if constexpr (is_float<T>) {
    define_comparison<T>("lg", type, [](T a, T b) { return a < b || a > b; });
    define_comparison<T>("nlg", type, [](T a, T b) { return !(a < b || a > b); });
    define_comparison<T>("nlt", type, [](T a, T b) { return !(a < b); });
    define_comparison<T>("nle", type, [](T a, T b) { return !(a <= b); });
    define_comparison<T>("nge", type, [](T a, T b) { return !(a >= b); });
    define_comparison<T>("ngt", type, [](T a, T b) { return !(a > b); });
    define_comparison<T>("o", type, [](T a, T b) { return a == a && b == b; });
    define_comparison<T>("u", type, [](T a, T b) { return a != a || b != b; });
    define_comparison<T, u32>("class", type, [](T a, u32 classes) { return classes >> class_of(a) & 1; });
  }
}

}  // namespace

void define_vopc() {
  define_comparisons<f16>("f16");
  define_comparisons<f32>("f32");
  define_comparisons<f64>("f64");
  define_comparisons<i16>("i16");
  define_comparisons<i32>("i32");
  define_comparisons<i64>("i64");
  define_comparisons<u16>("u16");
  define_comparisons<u32>("u32");
  define_comparisons<u64>("u64");
}
