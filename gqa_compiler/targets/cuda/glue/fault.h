#include <stdint.h>

/* Host memory in which a kernel leaves a fault, so that the host can see it without waiting. */
typedef struct {
  int claimed, ready;
  int64_t values[4];
  char format[256];
} gqa_fault;
