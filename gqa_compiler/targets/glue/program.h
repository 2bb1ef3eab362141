/* The tables and functions that program_source.py generates for each model. */
#ifndef GQA_PROGRAM_H
#define GQA_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

#include "gqa_model.h"

typedef struct {
  const char *name, *dtype_name;
  DLDataType dtype;
  int rank;
  int past; /* of an output: the input whose buffer it may share, or -1 */
  int gives_sizes;  /* of an input: `measure` reads its elements */
  int feeds_kernel; /* of an input: a step of `execute` reads them */
} gqa_tensor_info;

/* Reads and checks the run-time sizes, then gives each output's shape and each slot's bytes. */
#define GQA_MEASURE_PARAMETERS \
  const DLTensor *inputs, int flags, int64_t *sizes, int64_t shapes[][GQA_MAX_RANK], int64_t *slots
#define GQA_EXECUTE_PARAMETERS \
  const DLTensor *inputs, const DLTensor *outputs, const int64_t *sizes, char *weights, void **slots

typedef struct {
  int input_count, output_count, size_count, slot_count, reads_weights;
  const gqa_tensor_info *inputs, *outputs;
  int (*measure)(GQA_MEASURE_PARAMETERS);
  int (*execute)(GQA_EXECUTE_PARAMETERS);
} gqa_program;

extern const gqa_program* const gqa_programs[];
extern const int gqa_program_count;
extern const char gqa_weights_file[];
extern const int64_t gqa_weight_bytes;

/* From each target's glue. */
const gqa_program* gqa_program_of(const gqa_model* model);
/* Fails unless the target can use the memory that the tensor is in. */
int gqa_check_place(const DLTensor* tensor, const gqa_tensor_info* info);
/* Takes back a kernel's scratch, and says whether the kernel failed. */
int gqa_end_step(void);
int gqa_copy(void* target, const void* source, int64_t bytes);

/* From checks.c. */
extern _Thread_local int gqa_failed;
/* Records the message for gqa_last_error, sets gqa_failed and returns 1. */
int gqa_fail(const char* format, ...);
int gqa_map_weights(const char* folder, char** weights);
int64_t gqa_byte_count(const DLTensor* tensor);
int gqa_check_tensor(const DLTensor* tensor, const gqa_tensor_info* info);
int gqa_measure(const gqa_program* program, GQA_MEASURE_PARAMETERS);
int gqa_check_outputs(const gqa_program* program, const DLTensor* inputs, const DLTensor* outputs,
                      int64_t shapes[][GQA_MAX_RANK]);

static inline int gqa_on_host(const DLTensor* tensor) {
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost;
}

static inline char* gqa_data(const DLTensor* tensor) {
  return (char*)tensor->data + tensor->byte_offset;
}

static inline int64_t gqa_element(const DLTensor* tensor, int index) {
  void* data = gqa_data(tensor);
  return tensor->dtype.bits == 32 ? ((int32_t*)data)[index] : ((int64_t*)data)[index];
}

static inline int64_t gqa_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t gqa_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Saturates at a size that no allocation can have. */
static inline int64_t gqa_multiply(int64_t a, int64_t b) {
  const int64_t limit = INT64_C(1) << 56;
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? limit : gqa_min(product, limit);
}

/* Neither 0 nor the lowest integer over -1 may reach the processor, which would trap. */
static inline int64_t gqa_divide(int64_t a, int64_t b) {
  return b == -1 ? (int64_t)(0 - (uint64_t)a) : b ? a / b : 0;
}

static inline int64_t gqa_floor_divide(int64_t a, int64_t b) {
  return gqa_divide(a, b) - (b && b != -1 && a % b && (a < 0) != (b < 0));
}

static inline int64_t gqa_floor_modulo(int64_t a, int64_t b) {
  return a - gqa_floor_divide(a, b) * b;
}

#endif
