// prepare_83cbbeb98e
// For example, step 5 of program 1 in plan.json:
//   n0 = (((query.shape[1] * 2) + 2) - 1) // 2
//   n1 = n0 == 1
//   n2 = ((total_sequence_length[0] + 64) - 1) // 64
//   n3 = max(512 // (n0 * query.shape[0]), 1)
//   n4 = ((n2 + n3) - 1) // n3
//   n5 = (((query.shape[1] * 4) + 128) - 1) // 128
//   n6 = n5 * query.shape[0]
//   runs if ((!(1 < query.shape[1]) && (min(n1, (!(256 < total_sequence_length[0]) ? 1 : (((n2 + n4) - 1) // n4)) == 1) == 0)) && !n1) && (0 < n6)
//   sizes.blocks = n6
//   sizes.blocks_x = n5
//   sizes.blocks_y = query.shape[0]
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.rows_1 = max(past_key.shape[2], total_sequence_length[0])
//   binding 1 = query
//   binding 2 = seqlens_k
//   binding 3 = cos_cache
//   binding 4 = sin_cache
//   binding 5 = inplace ? past_key : present_key
//   binding 6 = inplace ? past_value : present_value
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  sequence_1: i32,
  past_rows_1: i32,
  table_rows_1: i32,
  total_1: i32,
  rows_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> query_1: array<vec4<f32>>; // float32
@group(0) @binding(2) var<storage, read> seqlens_k_1: array<i32>; // int32
@group(0) @binding(3) var<storage, read> cos_cache_1: array<vec4<f32>>; // float32
@group(0) @binding(4) var<storage, read> sin_cache_1: array<vec4<f32>>; // float32
@group(0) @binding(5) var<storage, read_write> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(6) var<storage, read_write> values_1: array<vec4<u32>>; // uint32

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
  let v_1 = sizes.sequence_1;
  let v_2 = (block_x * 128) + thread;
  let v_3 = seqlens_k_1[block_y];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  let v_5 = select(min(sizes.sequence_1, v_3 + 1), 0, v_4);
  let v_6 = select(v_3 + 1, 0, v_4);
  let v_7 = v_2 >> 2u;
  let v_8 = i32(u32(v_2) % 4u);
  if (v_7 < v_5) & (!false) {
    let v_9 = (block_y * sizes.rows_1) + ((v_6 - v_5) + max(min(v_7, v_5 - 1), 0));
    let v_10 = (((block_y * sizes.sequence_1) + max(min(v_7, v_5 - 1), 0)) * 64) + 32;
    let v_11 = select(0, (v_6 - v_5) + max(min(v_7, v_5 - 1), 0), v_7 < v_5);
    let v_12 = v_11 * 8;
    let v_13 = min(v_8 * 4, 12);
    let v_14 = query_1[((v_10 + v_13) >> 2u)];
    let v_15 = select(0, v_13, true);
    let v_16 = v_15 - (((2 * (v_15 >> 3u)) - 1) * 8);
    let v_17 = query_1[((v_10 + v_16) >> 2u)];
    let v_18 = f32(((2 * (v_15 >> 3u)) - 1));
    let v_19 = v_12 + i32(u32(v_15) % 8u);
    let v_20 = cos_cache_1[(v_19 >> 2u)];
    let v_21 = v_12 + i32(u32(v_15) % 8u);
    let v_22 = sin_cache_1[(v_21 >> 2u)];
    let v_23 = select(v_14.x, (v_14.x * v_20.x) + (v_17.x * (v_18 * v_22.x)), true);
    let v_24 = select(v_14.y, (v_14.y * v_20.y) + (v_17.y * (v_18 * v_22.y)), true);
    let v_25 = select(v_14.z, (v_14.z * v_20.z) + (v_17.z * (v_18 * v_22.z)), true);
    let v_26 = select(v_14.w, (v_14.w * v_20.w) + (v_17.w * (v_18 * v_22.w)), true);
    let v_27 = vec4<f32>(v_23, v_24, v_25, v_26);
    let v_28 = (((block_y * sizes.sequence_1) + max(min(v_7, v_5 - 1), 0)) * 64) + 48;
    let v_29 = min(v_8 * 4, 12);
    let v_30 = query_1[((v_28 + v_29) >> 2u)];
    let v_31 = vec4<f32>(v_30.x, v_30.y, v_30.z, v_30.w);
    let v_32 = bitcast<vec4<u32>>(v_27);
    let v_33 = (v_9 * 16) + (v_8 * 4);
    let v_34 = vec4<u32>(v_32.x, v_32.y, v_32.z, v_32.w);
    keys_1[(v_33 >> 2u)] = v_34;
    let v_35 = bitcast<vec4<u32>>(v_31);
    let v_36 = (v_9 * 16) + (v_8 * 4);
    let v_37 = vec4<u32>(v_35.x, v_35.y, v_35.z, v_35.w);
    values_1[(v_36 >> 2u)] = v_37;
  }
}
