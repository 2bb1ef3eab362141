/* The calls that runtime/library.py makes through apache-tvm-ffi, which unwraps DLPack tensors.
 *
 * Arguments: the model, flags, the inputs, then the outputs or one int64 tensor for their shapes.
 * The result is a gqa_status.
 */
#include <tvm/ffi/c_api.h>

#include "program.h"

enum {
  IN_PLACE = 2, /* presents are left out of the arguments: each is its past */
  RAW_BITS = 4, /* types that NumPy cannot export arrive as unsigned integers of their width */
};

static int unwrap(const TVMFFIAny* argument, const gqa_tensor_info* info, int flags, DLTensor* tensor) {
  if (argument->type_index == kTVMFFITensor) {
    *tensor = *(DLTensor*)((char*)argument->v_obj + sizeof(TVMFFIObject));
  } else if (argument->type_index == kTVMFFIDLTensorPtr || argument->type_index == kTVMFFIOpaquePtr) {
    *tensor = *(DLTensor*)argument->v_ptr;
  } else {
    return gqa_fail("'%s' is not a tensor.", info->name);
  }
  if (flags & RAW_BITS && tensor->dtype.code == kDLUInt) tensor->dtype.code = info->dtype.code;
  return 0;
}

static int wrong_manifest(void) {
  return gqa_fail("manifest.json is damaged: it lists other tensors than the library has.");
}

typedef struct {
  const TVMFFIAny* arguments;
  int count, shapes_only;
} request;

static int call(void* given) {
  const TVMFFIAny* arguments = ((request*)given)->arguments;
  int count = ((request*)given)->count, shapes_only = ((request*)given)->shapes_only;
  gqa_model* model = (gqa_model*)arguments[0].v_int64;
  const gqa_program* program = gqa_program_of(model);
  int flags = (int)arguments[1].v_int64;
  const TVMFFIAny* next = arguments + 2;
  int expected = 2 + program->input_count + shapes_only;
  for (int i = 0; !shapes_only && i < program->output_count; ++i) {
    expected += !(flags & IN_PLACE && program->outputs[i].past >= 0);
  }
  if (count != expected) return wrong_manifest();
  DLTensor inputs[program->input_count + 1], outputs[program->output_count];
  for (int i = 0; i < program->input_count; ++i) {
    if (unwrap(next++, &program->inputs[i], flags, &inputs[i])) return GQA_MISMATCH;
  }
  if (shapes_only) {
    if (unwrap(next, program->outputs, 0, outputs)) return GQA_MISMATCH;
    if (outputs->shape[0] != program->output_count) return wrong_manifest();
    return gqa_output_shapes(model, inputs, flags, (void*)gqa_data(outputs));
  }
  for (int i = 0; i < program->output_count; ++i) {
    const gqa_tensor_info* info = &program->outputs[i];
    if (flags & IN_PLACE && info->past >= 0) {
      outputs[i] = inputs[info->past];
    } else if (unwrap(next++, info, flags, &outputs[i])) {
      return GQA_MISMATCH;
    }
  }
  return gqa_run(model, inputs, outputs, flags);
}

TVM_FFI_DLL_EXPORT int __tvm_ffi_run(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = gqa_on_own_stack(call, &(request){arguments, count, 0})};
  return 0;
}

TVM_FFI_DLL_EXPORT int __tvm_ffi_output_shapes(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = gqa_on_own_stack(call, &(request){arguments, count, 1})};
  return 0;
}
