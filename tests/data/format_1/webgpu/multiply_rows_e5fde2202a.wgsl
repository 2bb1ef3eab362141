// multiply_rows_e5fde2202a
// For example, step 36 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = (n0 + 1) - 1
//   n2 = n0 * 64
//   runs if !(1 < n0) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[0], of max(input_ids.shape[0] * 8, n2) bytes
//   binding 2 = 1024 bytes of the weights, from 14080
//   binding 3 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n0 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  rows_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> x_1: array<vec4<f32>>; // float32
@group(0) @binding(2) var<storage, read> weights_1: array<vec4<f32>>; // float32
@group(0) @binding(3) var<storage, read_write> output_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 16>;

@compute @workgroup_size(16)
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
  let v_1 = min(block_x, sizes.rows_1 - 1);
  let v_2 = (block_y * 16) + (i32(u32(thread) % 4u) * 4);
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(0.0f);
  let v_3 = (thread >> 2u) * 4;
  let v_4 = min(v_3, 12);
  let v_5 = i32(u32(v_2) % 16u);
  let v_6 = ((((v_2 >> 4u) * 16) + v_4) * 16) + v_5;
  let v_7 = weights_1[(v_6 >> 2u)];
  let v_8 = weights_1[((v_6 >> 2u) + 4)];
  let v_9 = weights_1[((v_6 >> 2u) + 8)];
  let v_10 = weights_1[((v_6 >> 2u) + 12)];
  let v_11 = x_1[(((v_1 * 16) + v_3) >> 2u)];
  let v_12 = select(vec4<f32>(0.0f), v_11, v_3 < 16);
  r_1 = ((v_10 * vec4<f32>(v_12.w)) + ((v_9 * vec4<f32>(v_12.z)) + ((v_8 * vec4<f32>(v_12.y)) + (v_7 * vec4<f32>(v_12.x))))) + r_1;
  tile_1[thread] = r_1;
  workgroupBarrier();
  if thread < 4 {
    let v_13 = thread >> 2u;
    let v_14 = (v_13 * 16) + i32(u32(thread) % 4u);
    let v_15 = ((tile_1[v_14] + tile_1[(v_14 + 4)]) + tile_1[(v_14 + 8)]) + tile_1[(v_14 + 12)];
    if ((block_x + v_13) < sizes.rows_1) & (v_2 < 16) {
      let v_16 = ((block_x + v_13) * 16) + v_2;
      output_1[(v_16 >> 2u)] = v_15;
    }
  }
}
