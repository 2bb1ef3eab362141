// rms_norm_9ad8a9955c_kernel
// For example, step 4 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = n0 * 64
//   runs if 0 < n0
//   sizes.blocks = n0
//   sizes.blocks_x = n0
//   sizes.blocks_y = 1
//   binding 1 = workspace[0], of max(input_ids.shape[0] * 8, n1) bytes
//   binding 2 = 256 bytes of the weights, from 1280
//   binding 3 = workspace[2], of max(n1, input_ids.shape[0] * 4) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> x_1: array<vec4<f32>>; // float32
@group(0) @binding(2) var<storage, read> weight_1: array<vec4<f32>>; // float32
@group(0) @binding(3) var<storage, read_write> output_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<f32, 4>;

@compute @workgroup_size(4)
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
  let v_1 = block_x * 16;
  var r_1: f32;
  r_1 = 0.0f;
  let v_2 = max((16 - (thread * 4)) + 15, 0) >> 4u;
  for (var i_1 = 0; i_1 < v_2; i_1++) {
    let v_3 = (thread * 4) + (i_1 * 16);
    let v_4 = x_1[((v_1 + v_3) >> 2u)];
    r_1 = r_1 + dot(v_4, v_4);
  }
  tile_1[thread] = r_1;
  workgroupBarrier();
  let v_5 = ((tile_1[0] + tile_1[1]) + tile_1[2]) + tile_1[3];
  let v_6 = 1.0f / sqrt((v_5 / 16.0f) + 1e-06f);
  let v_7 = max((16 - (thread * 4)) + 15, 0) >> 4u;
  for (var i_2 = 0; i_2 < v_7; i_2++) {
    let v_8 = (thread * 4) + (i_2 * 16);
    let v_9 = x_1[((v_1 + v_8) >> 2u)];
    let v_10 = weight_1[(v_8 >> 2u)];
    let v_11 = (v_9 * vec4<f32>(v_6)) * v_10;
    output_1[((v_1 + v_8) >> 2u)] = v_11;
  }
}
