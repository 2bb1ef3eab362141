// prepare_ef074f8a60
// For example, step 14 of program 1 in plan.json:
//   n0 = (((query.shape[1] * 12) + 128) - 1) // 128
//   n1 = n0 * query.shape[0]
//   runs if ((1 < query.shape[1]) && (8 < query.shape[1])) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n0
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
//   binding 5 = output
//   binding 6 = inplace ? past_key : present_key
//   binding 7 = inplace ? past_value : present_value
//   binding 8 = the fault record
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.
// Fault 718749388: GroupQueryAttention: batch entry {} has no tokens: its seqlens_k is {}.
// Fault 726533223: GroupQueryAttention: batch entry {} has {} tokens (seqlens_k + 1), more than total_sequence_length ({}).
// Fault 83011703: GroupQueryAttention: batch entry {} needs {} cached tokens, but the past has {} rows.
// Fault 1354464180: GroupQueryAttention: position {} of batch entry {} is outside the rotary tables, which have {} rows.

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
@group(0) @binding(5) var<storage, read_write> output_1: array<vec4<u32>>; // uint32
@group(0) @binding(6) var<storage, read_write> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(7) var<storage, read_write> values_1: array<vec4<u32>>; // uint32
@group(0) @binding(8) var<storage, read_write> fault_record: array<atomic<i32>>; // count, code, values

fn floor_divide(a: i32, b: i32) -> i32 {
  let q = a / b;
  return q - i32((q * b != a) & ((a < i32(0)) != (b < i32(0))));
}

fn floor_modulo(a: i32, b: i32) -> i32 { return a - floor_divide(a, b) * b; }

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
  let v_1 = sizes.sequence_1;
  let v_2 = (block_x * 128) + thread;
  let v_3 = seqlens_k_1[block_y];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  if v_4 {
    if (v_3 + 1) < 1 {
      report(718749388, vec4<i32>(block_y, (v_3 + 1) - 1, 0, 0));
    }
    if (v_3 + 1) > sizes.total_1 {
      report(726533223, vec4<i32>(block_y, v_3 + 1, sizes.total_1, 0));
    }
    if select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1 {
      report(83011703, vec4<i32>(block_y, select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false), sizes.past_rows_1, 0));
    }
    if (min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)) {
      report(1354464180, vec4<i32>((v_3 + 1) - 1, block_y, sizes.table_rows_1, 0));
    }
  }
  let v_5 = select(min(sizes.sequence_1, v_3 + 1), 0, v_4);
  let v_6 = select(v_3 + 1, 0, v_4);
  let v_7 = v_2 >> 2u;
  let v_8 = i32(u32(v_2) % 4u);
  let v_9 = floor_divide(v_7, 3);
  let v_10 = floor_modulo(v_7, 3);
  if (v_10 < 2) & (v_9 < v_1) {
    let v_11 = (((block_y * sizes.sequence_1) + max(min(v_9, v_5 - 1), 0)) * 64) + (v_10 * 16);
    let v_12 = select(0, (v_6 - v_5) + max(min(v_9, v_5 - 1), 0), v_9 < v_5);
    let v_13 = v_12 * 8;
    let v_14 = min(v_8 * 4, 12);
    let v_15 = query_1[((v_11 + v_14) >> 2u)];
    let v_16 = select(0, v_14, true);
    let v_17 = v_16 - (((2 * (v_16 >> 3u)) - 1) * 8);
    let v_18 = query_1[((v_11 + v_17) >> 2u)];
    let v_19 = f32(((2 * (v_16 >> 3u)) - 1));
    let v_20 = v_13 + i32(u32(v_16) % 8u);
    let v_21 = cos_cache_1[(v_20 >> 2u)];
    let v_22 = v_13 + i32(u32(v_16) % 8u);
    let v_23 = sin_cache_1[(v_22 >> 2u)];
    let v_24 = select(v_15.x, (v_15.x * v_21.x) + (v_18.x * (v_19 * v_23.x)), true);
    let v_25 = select(v_15.y, (v_15.y * v_21.y) + (v_18.y * (v_19 * v_23.y)), true);
    let v_26 = select(v_15.z, (v_15.z * v_21.z) + (v_18.z * (v_19 * v_23.z)), true);
    let v_27 = select(v_15.w, (v_15.w * v_21.w) + (v_18.w * (v_19 * v_23.w)), true);
    let v_28 = vec4<f32>(v_24, v_25, v_26, v_27);
    let v_29 = (((block_y * sizes.sequence_1) + v_9) * 2) + v_10;
    let v_30 = bitcast<vec4<u32>>(v_28);
    let v_31 = (v_29 * 16) + (v_8 * 4);
    let v_32 = vec4<u32>(v_30.x, v_30.y, v_30.z, v_30.w);
    output_1[(v_31 >> 2u)] = v_32;
  }
  let v_33 = v_10 - 2;
  if ((v_33 >= 0) & (v_9 < v_5)) & (!false) {
    let v_34 = ((block_y + v_33) * sizes.rows_1) + ((v_6 - v_5) + max(min(v_9, v_5 - 1), 0));
    let v_35 = (((block_y * sizes.sequence_1) + max(min(v_9, v_5 - 1), 0)) * 64) + ((2 + v_33) * 16);
    let v_36 = select(0, (v_6 - v_5) + max(min(v_9, v_5 - 1), 0), v_9 < v_5);
    let v_37 = v_36 * 8;
    let v_38 = min(v_8 * 4, 12);
    let v_39 = query_1[((v_35 + v_38) >> 2u)];
    let v_40 = select(0, v_38, true);
    let v_41 = v_40 - (((2 * (v_40 >> 3u)) - 1) * 8);
    let v_42 = query_1[((v_35 + v_41) >> 2u)];
    let v_43 = f32(((2 * (v_40 >> 3u)) - 1));
    let v_44 = v_37 + i32(u32(v_40) % 8u);
    let v_45 = cos_cache_1[(v_44 >> 2u)];
    let v_46 = v_37 + i32(u32(v_40) % 8u);
    let v_47 = sin_cache_1[(v_46 >> 2u)];
    let v_48 = select(v_39.x, (v_39.x * v_45.x) + (v_42.x * (v_43 * v_47.x)), true);
    let v_49 = select(v_39.y, (v_39.y * v_45.y) + (v_42.y * (v_43 * v_47.y)), true);
    let v_50 = select(v_39.z, (v_39.z * v_45.z) + (v_42.z * (v_43 * v_47.z)), true);
    let v_51 = select(v_39.w, (v_39.w * v_45.w) + (v_42.w * (v_43 * v_47.w)), true);
    let v_52 = vec4<f32>(v_48, v_49, v_50, v_51);
    let v_53 = (((block_y * sizes.sequence_1) + max(min(v_9, v_5 - 1), 0)) * 64) + ((3 + v_33) * 16);
    let v_54 = min(v_8 * 4, 12);
    let v_55 = query_1[((v_53 + v_54) >> 2u)];
    let v_56 = vec4<f32>(v_55.x, v_55.y, v_55.z, v_55.w);
    let v_57 = bitcast<vec4<u32>>(v_52);
    let v_58 = (v_34 * 16) + (v_8 * 4);
    let v_59 = vec4<u32>(v_57.x, v_57.y, v_57.z, v_57.w);
    keys_1[(v_58 >> 2u)] = v_59;
    let v_60 = bitcast<vec4<u32>>(v_56);
    let v_61 = (v_34 * 16) + (v_8 * 4);
    let v_62 = vec4<u32>(v_60.x, v_60.y, v_60.z, v_60.w);
    values_1[(v_61 >> 2u)] = v_62;
  }
}
