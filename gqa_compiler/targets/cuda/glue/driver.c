#include "driver.h"

#include <dlfcn.h>

#include "program.h"

gqa_driver_table driver;

/* cuda.h renames some functions to their current versions, so names are expanded first. */
#define QUOTED(name) #name
#define FIND(name) found = (driver.name = dlsym(library, QUOTED(name))) && found;

int gqa_open_driver(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) {
    return gqa_fail("The model was compiled for CUDA, but this machine has no NVIDIA driver: %s.", dlerror());
  }
  int found = 1, version = 0;
  GQA_DRIVER_FUNCTIONS(FIND)
  if (found) driver.cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    return gqa_fail("The NVIDIA driver is too old: the model was compiled with CUDA %d.", CUDA_VERSION / 1000);
  }
  return gqa_check(driver.cuInit(0), "find a GPU for a model that was compiled for CUDA");
}

int gqa_check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return 0;
  const char* cause = NULL;
  driver.cuGetErrorString(result, &cause);
  return gqa_fail("Cannot %s: %s.", action, cause ? cause : "unknown CUDA error");
}
