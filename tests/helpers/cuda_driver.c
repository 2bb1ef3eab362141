/* A stand-in for libcuda.so.1. Its GPU has the host's memory, and runs no kernel. */
#include <cuda.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "fault.h"

/* Set and read by tests. */
long version = CUDA_VERSION, module_result, capacity = 1L << 30, used, capture;
long launches, copies, graphs, replays;
long fault_in; /* the kernel that is this many launches ahead reports a fault */

static struct {
  CUhostFn destructor;
  void* argument;
} owned[8]; /* by the graph of each capture */

void destroy_graph(int id) { owned[id].destructor(owned[id].argument); }

CUresult cuUserObjectCreate(CUuserObject* object, void* argument, CUhostFn destructor, unsigned count, unsigned flags) {
  return owned[capture].destructor = destructor, owned[capture].argument = argument, 0;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) { return *status = capture > 0, 0; }

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return *status = capture > 0, *id = capture, 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  gqa_gate* gate = *(gqa_gate**)arguments[0];
  if (fault_in && !--fault_in && !gate->claimed) {
    strcpy(gate->fault->format, "a planted fault");
    gate->claimed = gate->fault->ready = 1;
  }
  return ++launches, 0;
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return memmove((void*)target, (void*)source, bytes), ++copies, 0;
}

CUresult cuMemsetD8Async(CUdeviceptr data, unsigned char value, size_t bytes, CUstream stream) {
  return memset((void*)data, value, bytes), 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long flags) {
  return *made = (CUgraphExec)++graphs, 0;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) { return --graphs, 0; }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return ++replays, 0; }

CUresult cuDriverGetVersion(int* result) { return *result = version, 0; }
CUresult cuGetErrorString(CUresult result, const char** text) { return *text = "an error", 0; }
CUresult cuModuleLoadData(CUmodule* module, const void* image) { return module_result; }
CUresult cuMemAllocHost(void** data, size_t size) { return *data = malloc(size), 0; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : 12, 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return *context = (CUcontext)1, 0; }

CUresult cuMemAlloc(CUdeviceptr* data, size_t size) {
  if (used + size > capacity) return CUDA_ERROR_OUT_OF_MEMORY;
  *data = (CUdeviceptr)malloc(size);
  return used += malloc_usable_size((void*)*data), 0;
}

CUresult cuMemFree(CUdeviceptr data) { return used -= malloc_usable_size((void*)data), free((void*)data), 0; }
