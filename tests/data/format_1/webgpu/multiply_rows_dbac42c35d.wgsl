// multiply_rows_dbac42c35d
// For example, step 6 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 4) - 1) // 4
//   n2 = n1 * 4
//   n3 = n0 * 64
//   runs if ((1 < n0) && !(32 < n0)) && (0 < n2)
//   sizes.blocks = n2
//   sizes.blocks_x = n1
//   sizes.blocks_y = 4
//   sizes.rows_1 = n0
//   binding 1 = workspace[2], of max(n3, input_ids.shape[0] * 4) bytes
//   binding 2 = 4096 bytes of the weights, from 1536
//   binding 3 = workspace[3], of max(n0 * 256, n3) bytes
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
var<workgroup> tile_1: array<vec4<f32>, 64>;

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
  let v_1 = block_x * 4;
  let v_2 = min(v_1, sizes.rows_1 - 1);
  let v_3 = min(v_1 + 1, sizes.rows_1 - 1);
  let v_4 = min(v_1 + 2, sizes.rows_1 - 1);
  let v_5 = min(v_1 + 3, sizes.rows_1 - 1);
  let v_6 = (block_y * 16) + (i32(u32(thread) % 4u) * 4);
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(0.0f);
  var r_2: vec4<f32>;
  r_2 = vec4<f32>(0.0f);
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  var r_4: vec4<f32>;
  r_4 = vec4<f32>(0.0f);
  let v_7 = (thread >> 2u) * 4;
  for (var i_1 = 0; i_1 < 1; i_1++) {
    let v_8 = v_7 + (i_1 * 16);
    let v_9 = i32(u32(v_6) % 16u);
    let v_10 = ((((v_6 >> 4u) * 16) + v_8) * 16) + v_9;
    let v_11 = weights_1[(v_10 >> 2u)];
    let v_12 = weights_1[((v_10 >> 2u) + 4)];
    let v_13 = weights_1[((v_10 >> 2u) + 8)];
    let v_14 = weights_1[((v_10 >> 2u) + 12)];
    let v_15 = x_1[(((v_2 * 16) + v_8) >> 2u)];
    r_1 = ((v_14 * vec4<f32>(v_15.w)) + ((v_13 * vec4<f32>(v_15.z)) + ((v_12 * vec4<f32>(v_15.y)) + (v_11 * vec4<f32>(v_15.x))))) + r_1;
    let v_16 = x_1[(((v_3 * 16) + v_8) >> 2u)];
    r_2 = ((v_14 * vec4<f32>(v_16.w)) + ((v_13 * vec4<f32>(v_16.z)) + ((v_12 * vec4<f32>(v_16.y)) + (v_11 * vec4<f32>(v_16.x))))) + r_2;
    let v_17 = x_1[(((v_4 * 16) + v_8) >> 2u)];
    r_3 = ((v_14 * vec4<f32>(v_17.w)) + ((v_13 * vec4<f32>(v_17.z)) + ((v_12 * vec4<f32>(v_17.y)) + (v_11 * vec4<f32>(v_17.x))))) + r_3;
    let v_18 = x_1[(((v_5 * 16) + v_8) >> 2u)];
    r_4 = ((v_14 * vec4<f32>(v_18.w)) + ((v_13 * vec4<f32>(v_18.z)) + ((v_12 * vec4<f32>(v_18.y)) + (v_11 * vec4<f32>(v_18.x))))) + r_4;
  }
  tile_1[thread] = r_1;
  tile_1[(thread + 16)] = r_2;
  tile_1[(thread + 32)] = r_3;
  tile_1[(thread + 48)] = r_4;
  workgroupBarrier();
  if thread < 16 {
    let v_19 = thread >> 2u;
    let v_20 = (v_19 * 16) + i32(u32(thread) % 4u);
    let v_21 = ((tile_1[v_20] + tile_1[(v_20 + 4)]) + tile_1[(v_20 + 8)]) + tile_1[(v_20 + 12)];
    if ((v_1 + v_19) < sizes.rows_1) & (v_6 < 64) {
      let v_22 = ((v_1 + v_19) * 64) + v_6;
      output_1[(v_22 >> 2u)] = v_21;
    }
  }
}
