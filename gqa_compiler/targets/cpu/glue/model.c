/* gqa_model.h: runs a program on the CPU. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "host.h"
#include "pool.h"
#include "processor.h"
#include "program.h"

/* Threads and memory for one run. Concurrent runs each take their own. */
typedef struct runner {
  struct runner* next;
  _Atomic int busy;
  int forks;
  gqa_host host;
  gqa_block slots[];
} runner;

struct gqa_model {
  const gqa_program* program;
  char* weights;
  int threads;
  runner* _Atomic runners;
};

/* A forked child has none of its parent's threads, so it leaves their runners alone. */
static int forks;
static void count_fork(void) { ++forks; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

gqa_model* gqa_create(const char* folder, int program, int threads) {
  if (gqa_check_processor()) return NULL;
  gqa_model* model = NULL;
  if (program < 0 || program >= gqa_program_count) {
    gqa_fail("The library has no program %d.", program);
  } else if (threads < 1 || threads > 1024) {
    gqa_fail("threads is %d, outside 1 to 1024.", threads);
  } else if (!(model = malloc(sizeof *model))) {
    gqa_fail("Out of memory.");
  } else {
    *model = (gqa_model){.program = gqa_programs[program], .threads = threads};
    if (!gqa_map_weights(folder, &model->weights)) return model;
  }
  free(model);
  return NULL;
}

void gqa_destroy(gqa_model* model) {
  if (!model) return;
  for (runner *r = model->runners, *next; r; r = next) {
    next = r->next;
    if (r->forks != forks) continue;
    gqa_pool_destroy(r->host.pool);
    gqa_free_scratch(&r->host);
    for (int i = 0; i < model->program->slot_count; ++i) free(r->slots[i].data);
    free(r);
  }
  if (model->weights) munmap(model->weights, gqa_weight_bytes);
  free(model);
}

const gqa_program* gqa_program_of(const gqa_model* model) { return model->program; }

static runner* take_runner(gqa_model* model) {
  for (runner* r = model->runners; r; r = r->next) {
    if (r->forks == forks && !atomic_exchange(&r->busy, 1)) return r;
  }
  runner* r = calloc(1, sizeof *r + model->program->slot_count * sizeof(gqa_block));
  void* pool = r ? gqa_pool_create(model->threads) : NULL;
  if (!pool) return free(r), NULL;
  *r = (runner){model->runners, 1, forks, {gqa_pool_run, pool, model->threads}};
  while (!atomic_compare_exchange_weak(&model->runners, &r->next, r)) continue;
  return r;
}

int gqa_check_place(const DLTensor* tensor, const gqa_tensor_info* info) {
  if (gqa_on_host(tensor)) return 0;
  return gqa_fail("'%s' is not in the CPU's memory, and the model was compiled for the CPU.", info->name);
}

int gqa_output_shapes(gqa_model* model, const DLTensor* inputs, int flags, int64_t shapes[][GQA_MAX_RANK]) {
  int64_t sizes[model->program->size_count + 1], slots[model->program->slot_count + 1];
  return gqa_measure(model->program, inputs, flags, sizes, shapes, slots);
}

int gqa_run(gqa_model* model, const DLTensor* inputs, const DLTensor* outputs, int flags) {
  const gqa_program* program = model->program;
  int64_t sizes[program->size_count + 1], slot_bytes[program->slot_count + 1];
  int64_t shapes[program->output_count][GQA_MAX_RANK];
  void* slots[program->slot_count + 1];
  int status = gqa_measure(program, inputs, flags, sizes, shapes, slot_bytes);
  if (status) return status;
  if (gqa_check_outputs(program, inputs, outputs, shapes)) return GQA_MISMATCH;
  runner* r = take_runner(model);
  if (!r) return gqa_fail("Out of memory.");
  gqa_enter(&r->host);
  for (int i = 0; i < program->slot_count; ++i) slots[i] = gqa_reserve(&r->slots[i], slot_bytes[i]);
  status = gqa_failed || program->execute(inputs, outputs, sizes, model->weights, slots);
  gqa_enter(NULL);
  atomic_store(&r->busy, 0);
  return status;
}
