/* gqa_model.h: checks the caller's tensors and runs a program on them. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pool.h"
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

static int map_weights(gqa_model* model, const char* folder) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, gqa_weights_file);
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC), failed = 0;
  if (file < 0 || fstat(file, &status)) {
    failed = gqa_fail("Cannot read %s: %s.", path, strerror(errno));
  } else if (status.st_size != gqa_weight_bytes) {
    failed = gqa_fail("%s is damaged: it has %ld bytes, not %ld.", path, status.st_size, gqa_weight_bytes);
  } else if (gqa_weight_bytes) {
    model->weights = mmap(NULL, gqa_weight_bytes, PROT_READ, MAP_SHARED, file, 0);
    if (model->weights == MAP_FAILED) failed = gqa_fail("Cannot map %s: %s.", path, strerror(errno));
    else madvise(model->weights, gqa_weight_bytes, MADV_HUGEPAGE);
  }
  if (file >= 0) close(file);
  return failed;
}

gqa_model* gqa_create(const char* folder, int program, int threads) {
  const char* missing = gqa_missing_feature();
  gqa_model* model = NULL;
  if (missing) {
    gqa_fail("This processor lacks %s, which the library uses. Compile it with another --arch.", missing);
  } else if (program < 0 || program >= gqa_program_count) {
    gqa_fail("The library has no program %d.", program);
  } else if (threads < 1 || threads > 1024) {
    gqa_fail("threads is %d, outside 1 to 1024.", threads);
  } else if (!(model = malloc(sizeof *model))) {
    gqa_fail("Out of memory.");
  } else {
    *model = (gqa_model){.program = gqa_programs[program], .threads = threads};
    if (!map_weights(model, folder)) return model;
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

static int64_t byte_count(const DLTensor* tensor) {
  int64_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes = gqa_multiply(bytes, tensor->shape[axis]);
  return bytes;
}

static int is_compact(const DLTensor* tensor) {
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; --axis) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) return byte_count(tensor) == 0;
    stride *= tensor->shape[axis];
  }
  return 1;
}

static int check_tensor(const DLTensor* tensor, const gqa_tensor_info* info) {
  const char* name = info->name;
  if (tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost) {
    return gqa_fail("'%s' is not in the CPU's memory, and the model was compiled for the CPU.", name);
  }
  if (memcmp(&tensor->dtype, &info->dtype, sizeof info->dtype)) {
    return gqa_fail("'%s' must be %s.", name, info->dtype_name);
  }
  if (tensor->ndim != info->rank) {
    return gqa_fail("'%s' has rank %d, not %d.", name, tensor->ndim, info->rank);
  }
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] < 0 || tensor->shape[axis] > INT32_MAX) {
      return gqa_fail("'%s' has size %ld on axis %d, above the limit of %d.", name, tensor->shape[axis], axis, INT32_MAX);
    }
  }
  if (!is_compact(tensor) || (uintptr_t)gqa_data(tensor) & (tensor->dtype.bits / 8 - 1)) {
    return gqa_fail("'%s' must be contiguous and aligned to its element size.", name);
  }
  return 0;
}

static int measure(const gqa_program* program, GQA_MEASURE_PARAMETERS) {
  for (int i = 0; i < program->input_count; ++i) {
    if (check_tensor(&inputs[i], &program->inputs[i])) return GQA_MISMATCH;
  }
  return program->measure(inputs, flags, sizes, shapes, slots);
}

int gqa_output_shapes(gqa_model* model, const DLTensor* inputs, int flags, int64_t shapes[][GQA_MAX_RANK]) {
  int64_t sizes[model->program->size_count + 1], slots[model->program->slot_count + 1];
  return measure(model->program, inputs, flags, sizes, shapes, slots);
}

static int check_shape(const DLTensor* output, const gqa_tensor_info* info, const int64_t* shape, int in_place) {
  for (int axis = 0; axis < info->rank; ++axis) {
    if (output->shape[axis] == shape[axis]) continue;
    const char* format = in_place ? "The cache is full: '%s' needs %ld rows, and its past has %ld."
                                  : "'%s' needs size %ld, not %ld, on axis %d.";
    return gqa_fail(format, info->name, shape[axis], output->shape[axis], axis);
  }
  return 0;
}

/* Nothing that is written may overlap another tensor, except that a present may be its past. */
static int check_outputs(const gqa_program* program, const DLTensor* inputs, const DLTensor* outputs, int64_t shapes[][GQA_MAX_RANK]) {
  int first_output = program->input_count, count = first_output + program->output_count;
  uintptr_t starts[count], ends[count];
  for (int i = 0; i < count; ++i) {
    const DLTensor* tensor = i < first_output ? &inputs[i] : &outputs[i - first_output];
    const gqa_tensor_info* info = i < first_output ? NULL : &program->outputs[i - first_output];
    if (info && check_tensor(tensor, info)) return 1;
    starts[i] = (uintptr_t)gqa_data(tensor);
    ends[i] = starts[i] + byte_count(tensor);
    if (!info) continue;
    int in_place = info->past >= 0 && starts[i] == starts[info->past] && ends[i] == ends[info->past];
    if (check_shape(tensor, info, shapes[i - first_output], in_place)) return 1;
    for (int other = 0; other < i; ++other) {
      uintptr_t start = starts[i] > starts[other] ? starts[i] : starts[other];
      if (start >= ends[i] || start >= ends[other] || (in_place && other == info->past)) continue;
      const gqa_tensor_info* hit = other < first_output ? &program->inputs[other] : &program->outputs[other - first_output];
      return gqa_fail("'%s' would be written over '%s': their memory overlaps.", info->name, hit->name);
    }
  }
  return 0;
}

int gqa_run(gqa_model* model, const DLTensor* inputs, const DLTensor* outputs, int flags) {
  const gqa_program* program = model->program;
  int64_t sizes[program->size_count + 1], slot_bytes[program->slot_count + 1];
  int64_t shapes[program->output_count][GQA_MAX_RANK];
  void* slots[program->slot_count + 1];
  int status = measure(program, inputs, flags, sizes, shapes, slot_bytes);
  if (status) return status;
  if (check_outputs(program, inputs, outputs, shapes)) return GQA_MISMATCH;
  runner* r = take_runner(model);
  if (!r) return gqa_fail("Out of memory.");
  gqa_enter(&r->host);
  for (int i = 0; i < program->slot_count; ++i) slots[i] = gqa_reserve(&r->slots[i], slot_bytes[i]);
  status = r->host.failed || program->execute(inputs, outputs, sizes, model->weights, slots);
  gqa_enter(NULL);
  atomic_store(&r->busy, 0);
  return status;
}
