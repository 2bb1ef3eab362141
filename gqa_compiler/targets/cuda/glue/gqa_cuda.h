/* What a library for the CUDA target adds to gqa_model.h.
 *
 * gqa_create uses the calling thread's current GPU, or GPU 0. gqa_run takes tensors on that GPU
 * and only enqueues work. It also takes tensors in the host's memory, and then copies and waits.
 * Calls that recur with the same shapes and addresses are captured as CUDA graphs, and replayed.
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

/* A flag of gqa_run: the call does not wait even for inputs in the host's memory, which may change
 * as soon as it returns. Its outputs must be on the GPU. Of one model, two such calls are in flight
 * at most; a third waits for the first. */
#define GQA_CUDA_QUEUE 16

/* Names this thread's latest call with GQA_CUDA_QUEUE. */
int64_t gqa_cuda_ticket(void);

/* Waits for that call of this model and for no later one, then copies `bytes` from the GPU. Fails if
 * a kernel met bad lengths or indices in it, or in an earlier one on the same weights. */
int gqa_cuda_read(gqa_model* model, int64_t ticket, void* target, const void* source, int64_t bytes);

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
