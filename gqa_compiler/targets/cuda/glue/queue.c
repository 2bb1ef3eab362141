/* Calls with GQA_CUDA_QUEUE. Copies use a stream of their own, so they pass while a call runs. */
#include <stdlib.h>
#include <string.h>

#include "launch.h"

enum { ALIGNMENT = 256, LEAST_STAGING_BYTES = 1 << 18 };

/* Of every owner's `all_turns`, `tickets` and `reported`, and of the turns' tickets. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static gqa_model* owner_of(gqa_model* model) { return model->owner ?: model; }

static int64_t padded(int64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

int gqa_take_queued_fault(gqa_model* model, int64_t ticket, const char* preface) {
  gqa_model* owner = owner_of(model);
  gqa_turn* first = NULL;
  pthread_mutex_lock(&lock);
  for (gqa_turn* turn = owner->all_turns; turn; turn = turn->next) {
    /* Calls that were queued behind a reported fault do not fail those that came after the report. */
    int concerns = turn->ticket <= ticket && (turn->ticket > owner->reported || ticket <= owner->reported);
    if (!concerns || !__atomic_load_n(&turn->fault->ready, __ATOMIC_ACQUIRE)) continue;
    if (!first || turn->ticket < first->ticket) first = turn;
  }
  if (first) {
    owner->reported = owner->tickets;
    gqa_take_fault(first->fault, 1, preface);
  }
  pthread_mutex_unlock(&lock);
  return first != NULL;
}

static void empty_staging(gqa_turn* turn) {
  if (turn->pinned) driver.cuMemFreeHost(turn->pinned);
  if (turn->staged) driver.cuMemFree((CUdeviceptr)turn->staged);
  turn->pinned = turn->staged = NULL, turn->size = 0;
}

static void free_turn(gqa_turn* turn) {
  empty_staging(turn);
  gqa_free_fault(turn->fault);
  if (turn->uploaded) driver.cuEventDestroy(turn->uploaded);
  if (turn->done) driver.cuEventDestroy(turn->done);
  free(turn);
}

static gqa_turn* new_turn(gqa_model* model) {
  gqa_turn* turn = calloc(1, sizeof *turn);
  if (!turn) return gqa_fail("Out of memory."), NULL;
  CUresult result = model->copying ? CUDA_SUCCESS : driver.cuStreamCreate(&model->copying, CU_STREAM_NON_BLOCKING);
  result = result ?: driver.cuEventCreate(&turn->uploaded, CU_EVENT_DISABLE_TIMING);
  result = result ?: driver.cuEventCreate(&turn->done, CU_EVENT_DISABLE_TIMING);
  if (gqa_check(result, "queue a call") || !(turn->fault = gqa_new_fault())) return free_turn(turn), NULL;
  gqa_model* owner = owner_of(model);
  pthread_mutex_lock(&lock);
  turn->next = owner->all_turns, owner->all_turns = turn;
  pthread_mutex_unlock(&lock);
  return turn;
}

void gqa_free_turns(gqa_model* model) {
  pthread_mutex_lock(&lock);
  for (gqa_turn **link = &owner_of(model)->all_turns, *turn; (turn = *link);) {
    if (turn == model->turns[0] || turn == model->turns[1]) {
      *link = turn->next;
      free_turn(turn);
    } else {
      link = &turn->next;
    }
  }
  pthread_mutex_unlock(&lock);
  if (model->copying) driver.cuStreamDestroy(model->copying);
}

gqa_turn* gqa_begin_turn(gqa_model* model, const char* preface) {
  gqa_turn** place = &model->turns[model->next_turn];
  gqa_turn* turn = *place ?: (*place = new_turn(model));
  if (!turn || gqa_check(driver.cuEventSynchronize(turn->done), "finish the GPU's work")) return NULL;
  if (turn->fault->ready && turn->ticket > owner_of(model)->reported && gqa_take_queued_fault(model, turn->ticket, preface)) return NULL;
  return turn->fault->ready && gqa_clear_fault(turn->fault) ? NULL : turn;
}

static int reserve_staging(gqa_turn* turn, int64_t bytes) {
  if (bytes <= turn->size) return 0;
  empty_staging(turn);
  int64_t size = gqa_max(bytes + bytes / 2, LEAST_STAGING_BYTES);
  if (gqa_check(driver.cuMemAllocHost((void**)&turn->pinned, size), "allocate pinned memory")) return 1;
  if (!(turn->staged = gqa_device_memory(size, "the inputs"))) return 1;
  return turn->size = size, 0;
}

static int64_t bytes_to_stage(const gqa_program* program, const DLTensor* inputs, int index) {
  return gqa_on_host(&inputs[index]) && program->inputs[index].feeds_kernel ? gqa_byte_count(&inputs[index]) : 0;
}

int gqa_stage_inputs(gqa_model* model, gqa_turn* turn, DLTensor* inputs, CUstream stream) {
  const gqa_program* program = model->program;
  int64_t total = 0, offset = 0;
  for (int i = 0; i < program->input_count; ++i) total += padded(bytes_to_stage(program, inputs, i));
  if (!total) return 0;
  if (reserve_staging(turn, total)) return 1;
  for (int i = 0; i < program->input_count; ++i) {
    int64_t bytes = bytes_to_stage(program, inputs, i);
    if (!bytes) continue;
    memcpy(turn->pinned + offset, gqa_data(&inputs[i]), bytes);
    inputs[i].data = turn->staged + offset, inputs[i].byte_offset = 0;
    inputs[i].device = (DLDevice){kDLCUDA, model->device};
    offset += padded(bytes);
  }
  CUresult result = driver.cuMemcpyAsync((CUdeviceptr)turn->staged, (CUdeviceptr)turn->pinned, total, model->copying);
  result = result ?: driver.cuEventRecord(turn->uploaded, model->copying);
  return gqa_check(result ?: driver.cuStreamWaitEvent(stream, turn->uploaded, 0), "copy the inputs");
}

int64_t gqa_end_turn(gqa_model* model, gqa_turn* turn, CUstream stream) {
  gqa_check(driver.cuEventRecord(turn->done, stream), "queue a call");
  model->next_turn ^= 1;
  pthread_mutex_lock(&lock);
  int64_t ticket = turn->ticket = ++owner_of(model)->tickets;
  pthread_mutex_unlock(&lock);
  return ticket;
}

int gqa_read_queued(gqa_model* model, int64_t ticket, void* target, const void* source, int64_t bytes) {
  CUevent done = NULL; /* an older call was waited for when its turn came again */
  pthread_mutex_lock(&lock);
  for (gqa_turn* turn = owner_of(model)->all_turns; turn; turn = turn->next) {
    if (turn->ticket == ticket) done = turn->done;
  }
  pthread_mutex_unlock(&lock);
  if (done && gqa_check(driver.cuEventSynchronize(done), "finish the GPU's work")) return GQA_FAILED;
  if (gqa_take_queued_fault(model, ticket, "")) return GQA_FAILED;
  if (bytes <= 0) return GQA_OK;
  CUresult result = driver.cuMemcpyAsync((CUdeviceptr)target, (CUdeviceptr)source, bytes, model->copying);
  return gqa_check(result ?: driver.cuStreamSynchronize(model->copying), "copy a tensor");
}
