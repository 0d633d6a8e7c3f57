// Enough of the CUDA driver for Triton's launchers to run with no card. Kernels do nothing.
#include <string.h>

#include "cuda.h"

typedef void (*Listener)(const long long *settings, void **parameters);
static Listener listener;
static long long functions;

void listen_to_launches(Listener given) { listener = given; }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
  long long attributes = 0;
  for (unsigned index = 0; index < config->numAttrs; index++) attributes |= 1LL << config->attrs[index].id;
  long long settings[] = {(long long)function, (long long)config->hStream, config->gridDimX,       config->gridDimY,
                          config->gridDimZ,    config->blockDimX,          config->sharedMemBytes, attributes};
  if (listener) listener(settings, parameters);
  return CUDA_SUCCESS;
}

// The first word is the address, and the second a hash of all else.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *block,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  cuuint64_t hash = (type * 31 + swizzle) * 31 + fill;
  for (unsigned axis = 0; axis < rank; axis++)
    hash = ((hash * 31 + shape[axis]) * 31 + block[axis]) * 31 + (axis ? strides[axis - 1] : 0);
  memset(map, 0, sizeof *map);
  map->opaque[0] = (cuuint64_t)address;
  map->opaque[1] = hash;
  return (cuuint64_t)address % 16 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

#define ANSWERS(name, parameters, statement) \
  CUresult name parameters {                 \
    statement;                               \
    return CUDA_SUCCESS;                     \
  }

ANSWERS(cuCtxGetCurrent, (CUcontext * context), *context = (CUcontext)1)
ANSWERS(cuCtxGetDevice, (CUdevice * device), *device = 0)
ANSWERS(cuCtxGetLimit, (size_t * value, CUlimit limit), *value = 0)
ANSWERS(cuCtxSetCurrent, (CUcontext context), )
ANSWERS(cuCtxSetLimit, (CUlimit limit, size_t value), )
ANSWERS(cuDeviceGet, (CUdevice * device, int number), *device = number)
ANSWERS(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device), *value = 227 * 1024)
ANSWERS(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice device), *context = (CUcontext)1)
ANSWERS(cuDriverGetVersion, (int *version), *version = 13020)
ANSWERS(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function), *value = 1024)
ANSWERS(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value), )
ANSWERS(cuFuncSetCacheConfig, (CUfunction function, CUfunc_cache config), )
ANSWERS(cuGetErrorString, (CUresult error, const char **text), *text = "refused by the stand-in")
ANSWERS(cuModuleGetFunction, (CUfunction * function, CUmodule module, const char *name), *function = (void *)++functions)
ANSWERS(cuModuleLoadData, (CUmodule * module, const void *image), *module = (CUmodule)1)
ANSWERS(cuModuleUnload, (CUmodule module), )
ANSWERS(cuPointerGetAttribute, (void *out, CUpointer_attribute attribute, CUdeviceptr at), *(CUdeviceptr *)out = at)
ANSWERS(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), *status = CU_STREAM_CAPTURE_STATUS_NONE)
