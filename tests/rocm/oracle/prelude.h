// Turns an expression into a kernel when compiled for the GPU, and into a loop when compiled for the CPU.

typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef int i32;
typedef long i64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef u32 u32x16 __attribute__((ext_vector_type(16)));
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x2 __attribute__((ext_vector_type(2)));

#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max

// Processors differ in the bits of a NaN, so all of them are stored as one pattern.
#define EVALUATE(T, index, expression)                                           \
  T a = inputs[index], b = inputs[COUNT + index], c = inputs[2 * COUNT + index]; \
  __auto_type value = expression;                                                \
  u64 bits = 0;                                                                  \
  __builtin_memcpy(&bits, &value, sizeof value);                                 \
  results[index] = value == value ? bits : ~0ul;

#ifdef __AMDGCN__
#define GPU_OR_CPU(gpu, cpu) gpu
#define CASE(name, T, uniform, expression)                                                    \
  __attribute__((amdgpu_kernel, visibility("protected"))) void name(const T *restrict inputs, \
                                                                    u64 *restrict results) {  \
    u32 group = __builtin_amdgcn_workgroup_id_x();                                            \
    u32 index = uniform ? group : group * 64 + __builtin_amdgcn_workitem_id_x();              \
    EVALUATE(T, index, expression)                                                            \
  }
#else
#define GPU_OR_CPU(gpu, cpu) cpu
#define CASE(name, T, uniform, expression)        \
  void name(const T *inputs, u64 *results) {      \
    for (u32 index = 0; index < COUNT; index++) { \
      EVALUATE(T, index, expression)              \
    }                                             \
  }
#endif
