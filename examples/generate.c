/* Continues a list of token ids with a compiled language model, greedily and without Python.
 *
 *   cc examples/generate.c -I DIR -L DIR -lgqa_model -Wl,-rpath,DIR -o generate
 *   ./generate DIR LAYERS KV_HEADS HEAD_SIZE NEW_TOKENS ID...
 *
 * It expects a float32 export of the onnxruntime-genai builder. That takes input_ids,
 * attention_mask and the pasts, and gives the logits and the presents in the order of the pasts.
 * `gqac inspect DIR` shows the order and the sizes.
 */
#include <stdio.h>
#include <stdlib.h>

#include "gqa_model.h"

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void* zeros(int64_t count, size_t size) {
  void* memory = calloc((size_t)count, size);
  if (!memory) fail("Out of memory.");
  return memory;
}

static int positive(const char* text) {
  int number = atoi(text);
  if (number < 1 || number > 1 << 20) fail("Sizes must be from 1 to 1048576.");
  return number;
}

static DLTensor tensor(void* data, DLDataType type, int rank, int64_t* shape) {
  return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = type, .shape = shape};
}

int main(int argc, char** argv) {
  if (argc < 7) fail("Usage: generate DIR LAYERS KV_HEADS HEAD_SIZE NEW_TOKENS ID...");
  const DLDataType int64 = {kDLInt, 64, 1}, float32 = {kDLFloat, 32, 1};
  int caches = 2 * positive(argv[2]), prompt = argc - 6, capacity = prompt + positive(argv[5]);
  int64_t cache_shape[] = {1, positive(argv[3]), capacity, positive(argv[4])};

  gqa_model* model = gqa_create(argv[1], 0, 2);
  if (!model) fail(gqa_last_error());
  if (gqa_input_count(model) != 2 + caches || gqa_output_count(model) != 1 + caches) {
    fail("The model has other inputs or outputs than this number of layers gives.");
  }

  int64_t *ids = zeros(capacity, sizeof *ids), *mask = zeros(capacity, sizeof *mask);
  for (int i = 0; i < prompt; ++i) ids[i] = atoll(argv[6 + i]);
  for (int i = 0; i < capacity; ++i) mask[i] = 1;
  DLTensor *inputs = zeros(2 + caches, sizeof *inputs), *outputs = zeros(1 + caches, sizeof *outputs);
  int64_t(*shapes)[GQA_MAX_RANK] = zeros(1 + caches, sizeof *shapes);
  for (int i = 0; i < caches; ++i) {
    /* A past that is also its present is updated in place. */
    float* cache = zeros(cache_shape[1] * cache_shape[2] * cache_shape[3], sizeof *cache);
    inputs[2 + i] = outputs[1 + i] = tensor(cache, float32, 4, cache_shape);
  }

  for (int past = 0, total = prompt; total < capacity; past = total++) {
    int64_t ids_shape[] = {1, total - past}, mask_shape[] = {1, total};
    inputs[0] = tensor(ids + past, int64, 2, ids_shape);
    inputs[1] = tensor(mask, int64, 2, mask_shape);
    if (gqa_output_shapes(model, inputs, GQA_LAST_TOKEN, shapes)) fail(gqa_last_error());
    int64_t vocabulary = shapes[0][2];
    float* logits = zeros(vocabulary, sizeof *logits);
    outputs[0] = tensor(logits, float32, 3, shapes[0]);
    if (gqa_run(model, inputs, outputs, GQA_LAST_TOKEN)) fail(gqa_last_error());
    for (int64_t id = 1; id < vocabulary; ++id) {
      if (logits[id] > logits[ids[total]]) ids[total] = id;
    }
    printf("%lld\n", (long long)ids[total]);
    free(logits);
  }

  gqa_destroy(model);
  for (int i = 0; i < caches; ++i) free(inputs[2 + i].data);
  free(shapes), free(outputs), free(inputs), free(mask), free(ids);
  return 0;
}
