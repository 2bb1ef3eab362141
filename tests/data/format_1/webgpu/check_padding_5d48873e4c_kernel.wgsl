// check_padding_5d48873e4c_kernel
// For example, step 9 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * 4
//   n1 = input_ids.shape[0] * input_ids.shape[1]
//   n2 = n1 * 64
//   runs if 0 < input_ids.shape[0]
//   sizes.blocks = input_ids.shape[0]
//   sizes.blocks_x = input_ids.shape[0]
//   sizes.blocks_y = 1
//   sizes.columns_1 = attention_mask.shape[1]
//   sizes.sequence_1 = input_ids.shape[1]
//   binding 1 = attention_mask
//   binding 2 = workspace[1], of max(max(max(n0, n1 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
//   binding 3 = workspace[2], of max(n2, n0) bytes
//   binding 4 = the fault record
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.
// Fault 1371506167: attention mask: row {} has a token after padding, at column {}. This model only counts its mask, so pad on the right.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  columns_1: i32,
  sequence_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> mask_1: array<vec2<u32>>; // int64
@group(0) @binding(2) var<storage, read> lengths_1: array<i32>; // int32
@group(0) @binding(3) var<storage, read_write> output_1: array<i32>; // int32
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

var<workgroup> raised: atomic<i32>;
fn any_in_workgroup(flag: i32) -> i32 {
  atomicStore(&raised, 0); // not every driver clears workgroup memory
  workgroupBarrier();
  atomicOr(&raised, flag);
  workgroupBarrier();
  return atomicLoad(&raised);
}

@compute @workgroup_size(256)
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
  let v_1 = block_x * sizes.columns_1;
  var r_1: i32;
  r_1 = 0;
  if select(false, (sizes.columns_1 == sizes.sequence_1) | (saturated(vec2<i32>(mask_1[v_1])) == 0), sizes.columns_1 > 0) {
    let v_2 = max(((sizes.columns_1 - 1) - thread) + 255, 0) >> 8u;
    for (var i_1 = 0; i_1 < v_2; i_1++) {
      let v_3 = thread + (i_1 * 256);
      if (saturated(vec2<i32>(mask_1[(v_1 + v_3)])) == 0) & (saturated(vec2<i32>(mask_1[(v_1 + (v_3 + 1))])) != 0) {
        report(1371506167, vec4<i32>(block_x, v_3 + 1, 0, 0));
      }
      r_1 = r_1 | i32(((saturated(vec2<i32>(mask_1[(v_1 + v_3)])) == 0) & (saturated(vec2<i32>(mask_1[(v_1 + (v_3 + 1))])) != 0)));
    }
  }
  let v_4 = any_in_workgroup(r_1);
  if thread == 0 {
    let v_5 = select(lengths_1[block_x], i32(-1), v_4 != 0);
    output_1[block_x] = v_5;
  }
}
