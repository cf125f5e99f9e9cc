#include <complex>

#if TENSORFLOW_USE_ROCM
#include <hip/hip_runtime.h>
#else
// These are the paths by which TensorFlow's own sources reach the toolkit.
#include "third_party/gpus/cuda/extras/CUPTI/include/cupti.h"
#include "third_party/gpus/cuda/include/cub/block/block_reduce.cuh"
#include "third_party/gpus/cuda/include/cuda_fp16.h"
#include "third_party/gpus/cudnn/cudnn.h"
#endif

__global__ void scale(float* values) { values[threadIdx.x] = 2 * expf(values[threadIdx.x]); }

extern "C" void launch(float* values) { scale<<<1, 64>>>(values); }
