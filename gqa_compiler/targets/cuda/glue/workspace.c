/* Scratch memory. Work that may run at the same time never shares any. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "launch.h"

/* The driver calls this when a graph is gone. Nothing here may wait, or call the driver. */
static void abandon(void* argument) {
  gqa_workspace* workspace = argument;
  gqa_model* model = workspace->model;
  __atomic_store_n(&workspace->abandoned, 1, __ATOMIC_RELEASE);
  pthread_t thread;
  if (__atomic_sub_fetch(&model->holders, 1, __ATOMIC_ACQ_REL)) return;
  if (!pthread_create(&thread, NULL, gqa_release, model)) pthread_detach(thread);
}

/* The graph keeps the workspace, the model and this library for as long as it can be replayed. */
static int lend(gqa_workspace* workspace, CUgraph graph, cuuint64_t capture) {
  Dl_info library;
  if (dladdr(abandon, &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  CUuserObject loan;
  const char* action = "tie memory to the graph";
  if (gqa_check(driver.cuUserObjectCreate(&loan, workspace, abandon, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC), action)) return 1;
  __atomic_add_fetch(&workspace->model->holders, 1, __ATOMIC_RELAXED);
  workspace->abandoned = 0;
  CUresult result = driver.cuGraphRetainUserObject(graph, loan, 1, 0);
  driver.cuUserObjectRelease(loan, 1);
  if (result == CUDA_SUCCESS) workspace->capture = capture;
  return gqa_check(result, action);
}

/* A stream or a thread can end with work left, and the next one can get the same handle. */
static gqa_workspace* after_last_call(gqa_workspace* workspace) {
  CUstream stream = workspace->stream;
  if (workspace->for_graphs || !stream || stream == CU_STREAM_LEGACY) return workspace;
  CUresult result = workspace->done ? driver.cuStreamWaitEvent(stream, workspace->done, 0)
                                    : driver.cuEventCreate(&workspace->done, CU_EVENT_DISABLE_TIMING);
  return gqa_check(result, "use the stream") ? NULL : workspace;
}

void gqa_leave_workspace(gqa_workspace* workspace) {
  if (workspace->done) gqa_check(driver.cuEventRecord(workspace->done, workspace->stream), "use the stream");
}

static gqa_workspace* new_workspace(gqa_model* model, int for_graphs) {
  const gqa_program* program = model->program;
  int blocks = GQA_SCRATCH_BLOCKS + program->slot_count + program->input_count + program->output_count;
  gqa_workspace* workspace = calloc(1, sizeof *workspace + blocks * sizeof(gqa_block));
  if (!workspace) return gqa_fail("Out of memory."), NULL;
  workspace->next = model->workspaces, workspace->model = model, workspace->block_count = blocks;
  workspace->for_graphs = workspace->abandoned = for_graphs;
  return model->workspaces = workspace;
}

gqa_workspace* gqa_find_workspace(gqa_model* model, CUstream stream) {
  CUstreamCaptureStatus status;
  cuuint64_t capture = 0;
  CUgraph graph = NULL;
  if (gqa_check(driver.cuStreamGetCaptureInfo_v2(stream, &status, &capture, &graph, NULL, NULL), "use the stream")) return NULL;
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return gqa_check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "use the stream"), NULL;
  }
  int captures = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  gqa_workspace* spare = NULL;
  for (gqa_workspace* workspace = model->workspaces; workspace; workspace = workspace->next) {
    if (workspace->for_graphs != captures) continue;
    /* That one handle names a different stream in each thread. */
    int is_foreign = stream == CU_STREAM_PER_THREAD && !pthread_equal(workspace->thread, pthread_self());
    if (__atomic_load_n(&workspace->abandoned, __ATOMIC_ACQUIRE)) {
      spare = workspace;
    } else if (workspace->stream == stream && !is_foreign && (!captures || workspace->capture == capture)) {
      return after_last_call(workspace);
    }
  }
  gqa_workspace* workspace = spare ?: new_workspace(model, captures);
  if (!workspace) return NULL;
  workspace->stream = stream, workspace->thread = pthread_self();
  return captures && lend(workspace, graph, capture) ? NULL : after_last_call(workspace);
}

void* gqa_reserve(gqa_workspace* workspace, gqa_block* block, int64_t size) {
  if (size <= block->size || gqa_failed) return block->data;
  if (block->data && workspace->for_graphs) {
    gqa_retired* retired = malloc(sizeof *retired);
    if (!retired) return gqa_fail("Out of memory."), NULL;
    *retired = (gqa_retired){workspace->retired, block->data};
    workspace->retired = retired;
  } else if (block->data) {
    driver.cuStreamSynchronize(workspace->stream);
    gqa_forget_graphs(workspace);
    driver.cuMemFree((CUdeviceptr)block->data);
  }
  /* Room to spare, if there is any, so that a growing cache does not reallocate at every step. */
  block->size = size + size / 4;
  if (driver.cuMemAlloc((CUdeviceptr*)&block->data, block->size) == CUDA_SUCCESS) return block->data;
  block->data = gqa_device_memory(size, "this call");
  block->size = block->data ? size : 0;
  workspace->starved = !block->data;
  return block->data;
}

void gqa_empty_workspace(gqa_workspace* workspace) {
  gqa_forget_graphs(workspace);
  for (gqa_block* block = workspace->blocks; block < workspace->blocks + workspace->block_count; ++block) {
    if (block->data) driver.cuMemFree((CUdeviceptr)block->data);
    *block = (gqa_block){0};
  }
  for (gqa_retired* retired; (retired = workspace->retired); free(retired)) {
    workspace->retired = retired->next;
    driver.cuMemFree((CUdeviceptr)retired->data);
  }
}
