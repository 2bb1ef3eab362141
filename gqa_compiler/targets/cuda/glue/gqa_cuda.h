/* What a library for the CUDA target adds to gqa_model.h.
 *
 * gqa_create uses the calling thread's current GPU, or GPU 0. gqa_run takes tensors on that GPU
 * and only enqueues work. It also takes tensors in the host's memory, and then copies and waits.
 */
#ifndef GQA_CUDA_H
#define GQA_CUDA_H

#include "gqa_model.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The cudaStream_t of this thread's later calls. At first it is the default stream. */
void gqa_cuda_use_stream(void* stream);

/* Waits for the GPU. Fails if a kernel has met bad lengths or indices since the last report. */
int gqa_cuda_synchronize(gqa_model* model);

int gqa_cuda_device(const gqa_model* model);

/* Zeroed memory on the model's GPU, for callers without a CUDA runtime. NULL on failure. */
void* gqa_cuda_allocate(gqa_model* model, int64_t bytes);
int gqa_cuda_copy(gqa_model* model, void* target, const void* source, int64_t bytes);
void gqa_cuda_free(gqa_model* model, void* data);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
