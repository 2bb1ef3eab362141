/* The entry point. It replaces com.microsoft.GroupQueryAttention in one session's options. */
#include <pthread.h>
#include <stdlib.h>

#include "nodes.h"
#include "processor.h"
#include "system.h"

/* ONNX Runtime does not tell the size of its pool, so work is cut for the machine's cores. Each
 * thread gets several tasks; cutting for more than this would slow a small pool on a large host. */
enum { MOST_THREADS = 16 };

static OrtStatus* create_kernel(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info, void** kernel) {
  gqa_node* node = *kernel = gqa_match_node(api, info);
  if (!node) return api->CreateStatus(ORT_FAIL, gqa_last_error());
  node->threads = (int)gqa_min(gqa_usable_cores(), MOST_THREADS);
  return NULL;
}

static const char* name(const OrtCustomOp* op) { return "GroupQueryAttention"; }
static const char* provider(const OrtCustomOp* op) { return "CPUExecutionProvider"; }
static size_t input_count(const OrtCustomOp* op) { return gqa_input_ports; }
static size_t output_count(const OrtCustomOp* op) { return gqa_output_ports; }
static OrtMemType memory_type(const OrtCustomOp* op, size_t index) { return OrtMemTypeDefault; }

static OrtCustomOpInputOutputCharacteristic optional(const OrtCustomOp* op, size_t index) {
  return INPUT_OUTPUT_OPTIONAL;
}

static ONNXTensorElementDataType input_type(const OrtCustomOp* op, size_t index) {
  return ((const gqa_overload*)op)->inputs[index];
}

static ONNXTensorElementDataType output_type(const OrtCustomOp* op, size_t index) {
  return ((const gqa_overload*)op)->outputs[index];
}

__attribute__((constructor)) static void set_callbacks(void) {
  for (int i = 0; i < gqa_overload_count; ++i) {
    OrtCustomOp* op = &gqa_overloads[i].callbacks;
    op->version = GQA_ORT_VERSION;
    op->GetName = name;
    op->GetExecutionProviderType = provider;
    op->GetInputTypeCount = input_count;
    op->GetOutputTypeCount = output_count;
    op->GetInputType = input_type;
    op->GetOutputType = output_type;
    op->GetInputCharacteristic = op->GetOutputCharacteristic = optional;
    op->GetInputMemoryType = memory_type;
    op->CreateKernelV2 = create_kernel;
    op->KernelComputeV2 = gqa_compute_node;
    op->KernelDestroy = free;
  }
}

/* A domain must outlive its sessions. A process may hold several copies of ONNX Runtime. */
typedef struct registration {
  struct registration* next;
  const OrtApi* api;
  OrtCustomOpDomain* domain;
} registration;

static registration* registrations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((destructor)) static void release_domains(void) {
  for (registration *r = registrations, *next; r; r = next) {
    next = r->next;
    r->api->ReleaseCustomOpDomain(r->domain);
    free(r);
  }
}

static OrtStatus* add_domain(const OrtApi* api, OrtSessionOptions* options) {
  for (registration* r = registrations; r; r = r->next) {
    if (r->api == api) return api->AddCustomOpDomain(options, r->domain);
  }
  registration* r = calloc(1, sizeof *r);
  if (!r) return api->CreateStatus(ORT_FAIL, "Out of memory.");
  OrtStatus* status = api->CreateCustomOpDomain("com.microsoft", &r->domain);
  for (int i = 0; i < gqa_overload_count && !status; ++i) {
    status = api->CustomOpDomain_Add(r->domain, &gqa_overloads[i].callbacks);
  }
  if (status) return api->ReleaseCustomOpDomain(r->domain), free(r), status;
  *r = (registration){registrations, api, r->domain};
  registrations = r;
  return api->AddCustomOpDomain(options, r->domain);
}

__attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(GQA_ORT_VERSION);
  if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "libgqa_ort.so needs ONNX Runtime 1.24 or later.");
  if (gqa_check_processor()) return api->CreateStatus(ORT_FAIL, gqa_last_error());
  pthread_mutex_lock(&lock);
  OrtStatus* status = add_domain(api, options);
  pthread_mutex_unlock(&lock);
  return status;
}
