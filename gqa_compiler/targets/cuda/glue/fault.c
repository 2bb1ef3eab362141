/* The host's side of fault.h. */
#include <string.h>

#include "launch.h"

/* On a stream of its own, since the caller's may be in a capture. */
int gqa_clear_fault(gqa_fault* fault) {
  const char* action = "reset the record of faults";
  gqa_gate gates[] = {{0, fault}, {1, fault}};
  CUstream stream = NULL;
  if (gqa_check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), action)) return 1;
  __atomic_store_n(&fault->ready, 0, __ATOMIC_RELEASE);
  CUresult result = driver.cuMemcpyAsync((CUdeviceptr)fault->gates, (CUdeviceptr)gates, sizeof gates, stream);
  result = result ?: driver.cuStreamSynchronize(stream);
  driver.cuStreamDestroy(stream);
  return gqa_check(result, action);
}

void gqa_free_fault(gqa_fault* fault) {
  if (!fault) return;
  if (fault->gates) driver.cuMemFree((CUdeviceptr)fault->gates);
  driver.cuMemFreeHost(fault);
}

gqa_fault* gqa_new_fault(void) {
  gqa_fault* fault;
  if (gqa_check(driver.cuMemAllocHost((void**)&fault, sizeof *fault), "allocate pinned memory")) return NULL;
  *fault = (gqa_fault){.gates = gqa_device_memory(2 * sizeof(gqa_gate), "the record of faults")};
  if (fault->gates && !gqa_clear_fault(fault)) return fault;
  return gqa_free_fault(fault), NULL;
}

int gqa_take_fault(gqa_fault* fault, int waits, const char* preface) {
  if (!__atomic_exchange_n(&fault->ready, 0, __ATOMIC_ACQUIRE)) return 0;
  if (waits) driver.cuCtxSynchronize(); /* deferred launches must still see the fault */
  char format[sizeof fault->format + 2] = "%s";
  gqa_fail(strcat(format, fault->format), preface, fault->values[0], fault->values[1], fault->values[2], fault->values[3]);
  gqa_clear_fault(fault);
  return GQA_FAILED;
}
