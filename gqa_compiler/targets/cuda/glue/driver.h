/* The CUDA driver, opened at run time so that the library loads, and can explain, without one. */
#ifndef GQA_DRIVER_H
#define GQA_DRIVER_H

#include <cuda.h>

#define GQA_DRIVER_FUNCTIONS(X)                                                                   \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute)      \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxGetDevice) X(cuCtxPushCurrent)  \
  X(cuCtxPopCurrent) X(cuCtxSynchronize) X(cuModuleLoadData) X(cuModuleUnload)                    \
  X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuMemAlloc) X(cuMemFree)     \
  X(cuCtxGetCurrent) X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject)      \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuStreamWaitEvent)                        \
  X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamSynchronize)   \
  X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode) X(cuTensorMapEncodeTiled)           \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuEventSynchronize) X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) X(cuGraphDestroy) X(cuGraphLaunch)         \
  X(cuGraphExecDestroy)

#define GQA_DECLARE(name) __typeof__(name)* name;
typedef struct {
  GQA_DRIVER_FUNCTIONS(GQA_DECLARE)
  /* By this name, because cuda.h maps the plain one to other parameters from CUDA 13 on. */
  CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*, void*, void*);
  int version; /* the latest CUDA that it serves, as 1000 * major + 10 * minor */
} gqa_driver_table;

extern gqa_driver_table driver;

#define GQA_RELEASE(version) (version) / 1000, (version) % 1000 / 10

int gqa_open_driver(void);
/* Fails in a process that was forked after the driver was opened. */
int gqa_check_process(void);
/* Fails with "Cannot <action>: <cause>" unless the result is a success. */
int gqa_check(CUresult result, const char* action);

#endif
