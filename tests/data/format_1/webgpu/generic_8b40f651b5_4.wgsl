// generic_8b40f651b5_4
// For example, step 41 of program 0 in plan.json:
//   n0 = (0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1]
//   n1 = (((input_ids.shape[0] * (n0 * 16)) + 128) - 1) // 128
//   n2 = input_ids.shape[0] * input_ids.shape[1]
//   n3 = n2 * 64
//   runs if 0 < n1
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.v_1 = last_token
//   sizes.v_2 = input_ids.shape[0]
//   sizes.v_3 = input_ids.shape[1]
//   binding 1 = workspace[0], of max(input_ids.shape[0] * 8, n3) bytes
//   binding 2 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n2 * 128), n3), (input_ids.shape[0] * n0) * 64) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  v_1: i32,
  v_2: i32,
  v_3: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> v_4: array<f32>; // float32
@group(0) @binding(2) var<storage, read_write> v_5: array<f32>; // float32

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
  if ((block_x * 128) + thread) < (sizes.v_2 * (select(sizes.v_3, min(sizes.v_3, 1), 0 < sizes.v_1) * 16)) {
    let v_6 = (block_x * 128) + thread;
    let v_7 = v_6 / (select(sizes.v_3, min(sizes.v_3, 1), 0 < sizes.v_1) * 16);
    let v_8 = v_6 % (select(sizes.v_3, min(sizes.v_3, 1), 0 < sizes.v_1) * 16);
    let v_9 = v_8 / 16;
    let v_10 = v_8 % 16;
    let v_11 = v_4[((((((v_7 + 1) * sizes.v_3) * 16) + (v_9 * 16)) + v_10) - (select(sizes.v_3, min(sizes.v_3, 1), 0 < sizes.v_1) * 16))];
    v_5[(((v_9 * 16) + ((v_7 * select(sizes.v_3, min(sizes.v_3, 1), 0 < sizes.v_1)) * 16)) + v_10)] = v_11;
  }
}
