// generic_a16240893e_6
// For example, step 2 of program 0 in plan.json:
//   n0 = ((input_ids.shape[0] + 128) - 1) // 128
//   n1 = input_ids.shape[0] * input_ids.shape[1]
//   n2 = n1 * 64
//   runs if 0 < n0
//   sizes.blocks = n0
//   sizes.blocks_x = n0
//   sizes.blocks_y = 1
//   sizes.v_1 = input_ids.shape[0]
//   binding 1 = workspace[0], of max(input_ids.shape[0] * 8, n2) bytes
//   binding 2 = 256 bytes of the weights, from 0
//   binding 3 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n1 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  v_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> v_2: array<vec2<u32>>; // int64
@group(0) @binding(2) var<storage, read> v_3: array<vec2<u32>>; // int64
@group(0) @binding(3) var<storage, read_write> v_4: array<i32>; // int32

fn saturated(x: vec2<i32>) -> i32 {
  return select(0x7fffffff ^ (x.y >> 31u), x.x, x.y == (x.x >> 31u));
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
  if ((block_x * 128) + thread) < sizes.v_1 {
    let v_5 = (block_x * 128) + thread;
    let v_6 = saturated(vec2<i32>(v_2[v_5])) - saturated(vec2<i32>(v_3[0]));
    v_4[v_5] = v_6;
  }
}
