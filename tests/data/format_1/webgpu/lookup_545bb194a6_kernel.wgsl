// lookup_545bb194a6_kernel
// For example, step 3 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   runs if 0 < n0
//   sizes.blocks = n0
//   sizes.blocks_x = n0
//   sizes.blocks_y = 1
//   binding 1 = 1024 bytes of the weights, from 256
//   binding 2 = input_ids
//   binding 3 = workspace[0], of max(input_ids.shape[0] * 8, n0 * 64) bytes
//   binding 4 = the fault record
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.
// Fault 1538789174: Gather: token id or index {} is outside a table of {} rows.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> table_1: array<u32>; // uint32
@group(0) @binding(2) var<storage, read> ids_1: array<vec2<u32>>; // int64
@group(0) @binding(3) var<storage, read_write> output_1: array<u32>; // uint32
@group(0) @binding(4) var<storage, read_write> fault_record: array<atomic<i32>>; // count, code, values

fn saturated(x: vec2<i32>) -> i32 {
  return select(0x7fffffff ^ (x.y >> 31u), x.x, x.y == (x.x >> 31u));
}

fn report(code: i32, values: vec4<i32>) {
  if atomicAdd(&fault_record[0], 1) == 0 {
    atomicStore(&fault_record[1], code);
    for (var i = 0; i < 4; i++) { atomicStore(&fault_record[2 + i], values[i]); }
  }
}

@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) local: u32,
  @builtin(workgroup_id) workgroup: vec3<u32>,
  @builtin(num_workgroups) dispatched: vec3<u32>,
) {
  let block = workgroup.y * dispatched.x + workgroup.x;
  if block >= sizes.blocks { return; }
  let thread = i32(local);
  let block_x = i32(block % sizes.blocks_x);
  let block_y = i32(block / sizes.blocks_x % sizes.blocks_y);
  let block_z = i32(block / (sizes.blocks_x * sizes.blocks_y));
  let v_1 = saturated(vec2<i32>(ids_1[block_x]));
  if (v_1 < i32(-16)) | (v_1 >= 16) {
    report(1538789174, vec4<i32>(v_1, 16, 0, 0));
  }
  let v_2 = select(v_1, v_1 + 16, v_1 < 0);
  let v_3 = select(v_2, 0, (v_1 < i32(-16)) | (v_1 >= 16));
  let v_4 = max((16 - thread) + 127, 0) >> 7u;
  for (var i_1 = 0; i_1 < v_4; i_1++) {
    let v_5 = thread + (i_1 * 128);
    let v_6 = table_1[((v_3 * 16) + v_5)];
    output_1[((block_x * 16) + v_5)] = v_6;
  }
}
