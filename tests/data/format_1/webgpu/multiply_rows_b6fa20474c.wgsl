// multiply_rows_b6fa20474c
// For example, step 33 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 4) - 1) // 4
//   n2 = n0 * 64
//   runs if ((1 < n0) && !(32 < n0)) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n0 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
//   binding 2 = 1024 bytes of the weights, from 12032
//   binding 3 = 1024 bytes of the weights, from 13056
//   binding 4 = workspace[0], of max(input_ids.shape[0] * 8, n2) bytes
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
@group(0) @binding(3) var<storage, read> weights_2: array<vec4<f32>>; // float32
@group(0) @binding(4) var<storage, read_write> output_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 128>;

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
  var r_5: vec4<f32>;
  r_5 = vec4<f32>(0.0f);
  var r_6: vec4<f32>;
  r_6 = vec4<f32>(0.0f);
  var r_7: vec4<f32>;
  r_7 = vec4<f32>(0.0f);
  var r_8: vec4<f32>;
  r_8 = vec4<f32>(0.0f);
  let v_7 = (thread >> 2u) * 4;
  for (var i_1 = 0; i_1 < 1; i_1++) {
    let v_8 = v_7 + (i_1 * 16);
    let v_9 = i32(u32(v_6) % 16u);
    let v_10 = ((((v_6 >> 4u) * 16) + v_8) * 16) + v_9;
    let v_11 = weights_1[(v_10 >> 2u)];
    let v_12 = weights_1[((v_10 >> 2u) + 4)];
    let v_13 = weights_1[((v_10 >> 2u) + 8)];
    let v_14 = weights_1[((v_10 >> 2u) + 12)];
    let v_15 = i32(u32(v_6) % 16u);
    let v_16 = ((((v_6 >> 4u) * 16) + v_8) * 16) + v_15;
    let v_17 = weights_2[(v_16 >> 2u)];
    let v_18 = weights_2[((v_16 >> 2u) + 4)];
    let v_19 = weights_2[((v_16 >> 2u) + 8)];
    let v_20 = weights_2[((v_16 >> 2u) + 12)];
    let v_21 = x_1[(((v_2 * 16) + v_8) >> 2u)];
    r_1 = ((v_14 * vec4<f32>(v_21.w)) + ((v_13 * vec4<f32>(v_21.z)) + ((v_12 * vec4<f32>(v_21.y)) + (v_11 * vec4<f32>(v_21.x))))) + r_1;
    r_2 = ((v_20 * vec4<f32>(v_21.w)) + ((v_19 * vec4<f32>(v_21.z)) + ((v_18 * vec4<f32>(v_21.y)) + (v_17 * vec4<f32>(v_21.x))))) + r_2;
    let v_22 = x_1[(((v_3 * 16) + v_8) >> 2u)];
    r_3 = ((v_14 * vec4<f32>(v_22.w)) + ((v_13 * vec4<f32>(v_22.z)) + ((v_12 * vec4<f32>(v_22.y)) + (v_11 * vec4<f32>(v_22.x))))) + r_3;
    r_4 = ((v_20 * vec4<f32>(v_22.w)) + ((v_19 * vec4<f32>(v_22.z)) + ((v_18 * vec4<f32>(v_22.y)) + (v_17 * vec4<f32>(v_22.x))))) + r_4;
    let v_23 = x_1[(((v_4 * 16) + v_8) >> 2u)];
    r_5 = ((v_14 * vec4<f32>(v_23.w)) + ((v_13 * vec4<f32>(v_23.z)) + ((v_12 * vec4<f32>(v_23.y)) + (v_11 * vec4<f32>(v_23.x))))) + r_5;
    r_6 = ((v_20 * vec4<f32>(v_23.w)) + ((v_19 * vec4<f32>(v_23.z)) + ((v_18 * vec4<f32>(v_23.y)) + (v_17 * vec4<f32>(v_23.x))))) + r_6;
    let v_24 = x_1[(((v_5 * 16) + v_8) >> 2u)];
    r_7 = ((v_14 * vec4<f32>(v_24.w)) + ((v_13 * vec4<f32>(v_24.z)) + ((v_12 * vec4<f32>(v_24.y)) + (v_11 * vec4<f32>(v_24.x))))) + r_7;
    r_8 = ((v_20 * vec4<f32>(v_24.w)) + ((v_19 * vec4<f32>(v_24.z)) + ((v_18 * vec4<f32>(v_24.y)) + (v_17 * vec4<f32>(v_24.x))))) + r_8;
  }
  tile_1[thread] = r_1;
  tile_1[(thread + 16)] = r_2;
  tile_1[(thread + 32)] = r_3;
  tile_1[(thread + 48)] = r_4;
  tile_1[(thread + 64)] = r_5;
  tile_1[(thread + 80)] = r_6;
  tile_1[(thread + 96)] = r_7;
  tile_1[(thread + 112)] = r_8;
  workgroupBarrier();
  if thread < 16 {
    let v_25 = thread >> 2u;
    let v_26 = (v_25 * 32) + i32(u32(thread) % 4u);
    let v_27 = ((tile_1[v_26] + tile_1[(v_26 + 4)]) + tile_1[(v_26 + 8)]) + tile_1[(v_26 + 12)];
    let v_28 = ((tile_1[(v_26 + 16)] + tile_1[(v_26 + 20)]) + tile_1[(v_26 + 24)]) + tile_1[(v_26 + 28)];
    if ((v_1 + v_25) < sizes.rows_1) & (v_6 < 16) {
      let v_29 = ((v_1 + v_25) * 16) + v_6;
      let v_30 = min(vec4<f32>(126.0f), v_28 * vec4<f32>(-1.442695f));
      let v_31 = select(exp2(v_30), vec4<f32>(0.0f), v_30 < vec4<f32>(-126.0f));
      let v_32 = vec4<f32>(1.0f) / (v_31 + vec4<f32>(1.0f));
      let v_33 = v_28 * v_32;
      let v_34 = v_33 * v_27;
      output_1[(v_29 >> 2u)] = v_34;
    }
  }
}
