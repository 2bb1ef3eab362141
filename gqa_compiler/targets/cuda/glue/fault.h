#include <stdint.h>

/* Host memory in which a kernel leaves a fault, so that the host can see it without waiting. */
typedef struct {
  struct gqa_gate* gates; /* its own, then one that is always claimed */
  int ready;
  int64_t values[4];
  char format[256];
} gqa_fault;

/* What kernels get. It is in the GPU's memory, because whole grids ask whether a fault was met. */
typedef struct gqa_gate {
  int claimed;
  gqa_fault* fault;
} gqa_gate;
