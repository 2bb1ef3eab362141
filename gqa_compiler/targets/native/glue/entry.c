/* The calls of gqa_model.h that need much stack. Each target's glue does the work. */
#include <string.h>

#include "program.h"

typedef struct {
  const char* folder;
  int program, threads, flags;
  gqa_model* model;
} creation;

static int create(void* argument) {
  creation* c = argument;
  if (c->program < 0 || c->program >= gqa_program_count) return gqa_fail("The library has no program %d.", c->program);
  if (c->flags & ~GQA_SHARE_WEIGHTS) return gqa_fail("gqa_create_with has no flags %d.", c->flags);
  c->model = gqa_target_create(c->folder, gqa_programs[c->program], c->threads, c->flags);
  return 0;
}

gqa_model* gqa_create_with(const char* folder, int program, int threads, int flags) {
  creation c = {folder, program, threads, flags};
  gqa_on_own_stack(create, &c);
  return c.model;
}

gqa_model* gqa_create(const char* folder, int program, int threads) { return gqa_create_with(folder, program, threads, 0); }

gqa_model* gqa_create_entry(gqa_model* model, const char* name) {
  for (int i = 0; i < gqa_program_count; ++i) {
    if (!strcmp(gqa_programs[i]->name, name)) return gqa_target_create_entry(model, gqa_programs[i]);
  }
  return gqa_fail("The library has no entry point '%s'.", name), NULL;
}

void gqa_destroy(gqa_model* model) {
  if (model) gqa_target_destroy(model);
  gqa_free_idle_stacks();
}

typedef struct {
  gqa_model* model;
  const DLTensor *inputs, *outputs;
  int flags;
  int64_t (*shapes)[GQA_MAX_RANK];
} call;

static int output_shapes(void* argument) {
  call* c = argument;
  return gqa_target_output_shapes(c->model, c->inputs, c->flags, c->shapes);
}

int gqa_output_shapes(gqa_model* model, const DLTensor* inputs, int flags, int64_t shapes[][GQA_MAX_RANK]) {
  return gqa_on_own_stack(output_shapes, &(call){model, inputs, NULL, flags, shapes});
}

static int run(void* argument) {
  call* c = argument;
  return gqa_target_run(c->model, c->inputs, c->outputs, c->flags);
}

int gqa_run(gqa_model* model, const DLTensor* inputs, const DLTensor* outputs, int flags) {
  return gqa_on_own_stack(run, &(call){model, inputs, outputs, flags});
}
