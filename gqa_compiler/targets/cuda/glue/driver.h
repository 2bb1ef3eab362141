/* The CUDA driver, opened at run time so that the library loads, and can explain, without one. */
#ifndef GQA_DRIVER_H
#define GQA_DRIVER_H

#include <cuda.h>

#define GQA_DRIVER_FUNCTIONS(X)                                                                   \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute)      \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxGetDevice) X(cuCtxPushCurrent)  \
  X(cuCtxPopCurrent) X(cuCtxSynchronize) X(cuModuleLoadData) X(cuModuleUnload)                    \
  X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuMemAlloc) X(cuMemFree)     \
  X(cuCtxGetCurrent)                                                                              \
  X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamSynchronize)   \
  X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode) X(cuTensorMapEncodeTiled)

#define GQA_DECLARE(name) __typeof__(name)* name;
typedef struct {
  GQA_DRIVER_FUNCTIONS(GQA_DECLARE)
} gqa_driver_table;

extern gqa_driver_table driver;

int gqa_open_driver(void);
/* Fails with "Cannot <action>: <cause>" unless the result is a success. */
int gqa_check(CUresult result, const char* action);

#endif
