// merge_11f199c7ea
// For example, step 16 of program 1 in plan.json:
//   n0 = (1 < query.shape[1]) && (8 < query.shape[1])
//   n1 = ((total_sequence_length[0] + 64) - 1) // 64
//   n2 = max(256 // (((((query.shape[1] * 2) + 64) - 1) // 64) * query.shape[0]), 1)
//   n3 = ((n1 + n2) - 1) // n2
//   n4 = ((n1 + n3) - 1) // n3
//   n5 = 1 < n4
//   n6 = (((query.shape[1] * 8) + 128) - 1) // 128
//   n7 = n6 * query.shape[0]
//   runs if (n0 && n5) && (0 < n7)
//   sizes.blocks = n7
//   sizes.blocks_x = n6
//   sizes.blocks_y = query.shape[0]
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.splits_1 = n4
//   binding 1 = seqlens_k
//   binding 2 = output
//   binding 3 = workspace[2], of (n0 ? ((((query.shape[0] * query.shape[1]) * (n5 ? n4 : 0)) * 40) * 4) : 0) bytes
//   binding 4 = the fault record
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
  splits_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> seqlens_k_1: array<i32>; // int32
@group(0) @binding(2) var<storage, read_write> output_1: array<vec4<u32>>; // uint32
@group(0) @binding(3) var<storage, read> partials_1: array<vec4<f32>>; // float32
@group(0) @binding(4) var<storage, read_write> fault_record: array<atomic<i32>>; // count, code, values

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
  let v_2 = sizes.splits_1;
  let v_3 = i32(u32(thread) % 128u);
  let v_4 = thread >> 7u;
  let v_5 = (block_x * 128) + v_3;
  let v_6 = min(v_5 >> 2u, (v_1 * 2) - 1);
  let v_7 = min(i32(u32(v_5) % 4u), 3);
  let v_8 = seqlens_k_1[block_y];
  let v_9 = ((((v_8 + 1) < 1) | ((v_8 + 1) > sizes.total_1)) | (select((v_8 + 1) - min(sizes.sequence_1, v_8 + 1), v_8 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_8 + 1) > 0) & ((((v_8 + 1) - 1) < 0) | (((v_8 + 1) - 1) >= sizes.table_rows_1)));
  if v_9 {
    if (v_8 + 1) < 1 {
      report(718749388, vec4<i32>(block_y, (v_8 + 1) - 1, 0, 0));
    }
    if (v_8 + 1) > sizes.total_1 {
      report(726533223, vec4<i32>(block_y, v_8 + 1, sizes.total_1, 0));
    }
    if select((v_8 + 1) - min(sizes.sequence_1, v_8 + 1), v_8 + 1, false) > sizes.past_rows_1 {
      report(83011703, vec4<i32>(block_y, select((v_8 + 1) - min(sizes.sequence_1, v_8 + 1), v_8 + 1, false), sizes.past_rows_1, 0));
    }
    if (min(sizes.sequence_1, v_8 + 1) > 0) & ((((v_8 + 1) - 1) < 0) | (((v_8 + 1) - 1) >= sizes.table_rows_1)) {
      report(1354464180, vec4<i32>((v_8 + 1) - 1, block_y, sizes.table_rows_1, 0));
    }
  }
  let v_10 = select(min(sizes.sequence_1, v_8 + 1), 0, v_9);
  let v_11 = select(v_8 + 1, 0, v_9);
  let v_12 = v_6 >> 1u;
  let v_13 = i32(u32(v_6) % 2u);
  let v_14 = ((((block_y * sizes.sequence_1) + v_12) * 2) + v_13) * v_2;
  var r_1: f32;
  r_1 = -1e+30f;
  var r_2: f32;
  r_2 = 0.0f;
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  let v_15 = ((v_2 + 4) - 1) >> 2u;
  for (var i_1 = 0; i_1 < v_15; i_1++) {
    let v_16 = (i_1 * 4) + v_4;
    let v_17 = (v_14 + min(v_16, v_2 - 1)) * 5;
    let v_18 = v_17 + v_7;
    let v_19 = partials_1[(((v_17 + 4) * 4) >> 2u)];
    let v_20 = partials_1[((v_18 * 4) >> 2u)];
    let v_21 = select(-2e+30f, v_19.x, v_16 < v_2);
    let v_22 = ((i_1 * 4) + v_4) + 1;
    let v_23 = (v_14 + min(v_22, v_2 - 1)) * 5;
    let v_24 = v_23 + v_7;
    let v_25 = partials_1[(((v_23 + 4) * 4) >> 2u)];
    let v_26 = partials_1[((v_24 * 4) >> 2u)];
    let v_27 = select(-2e+30f, v_25.x, v_22 < v_2);
    let v_28 = ((i_1 * 4) + v_4) + 2;
    let v_29 = (v_14 + min(v_28, v_2 - 1)) * 5;
    let v_30 = v_29 + v_7;
    let v_31 = partials_1[(((v_29 + 4) * 4) >> 2u)];
    let v_32 = partials_1[((v_30 * 4) >> 2u)];
    let v_33 = select(-2e+30f, v_31.x, v_28 < v_2);
    let v_34 = ((i_1 * 4) + v_4) + 3;
    let v_35 = (v_14 + min(v_34, v_2 - 1)) * 5;
    let v_36 = v_35 + v_7;
    let v_37 = partials_1[(((v_35 + 4) * 4) >> 2u)];
    let v_38 = partials_1[((v_36 * 4) >> 2u)];
    let v_39 = select(-2e+30f, v_37.x, v_34 < v_2);
    let v_40 = max(max(max(max(r_1, v_21), v_27), v_33), v_39);
    let v_41 = r_1 - v_40;
    let v_42 = select(exp2(v_41), 0.0f, v_41 < (-126.0f));
    let v_43 = v_21 - v_40;
    let v_44 = select(exp2(v_43), 0.0f, v_43 < (-126.0f));
    let v_45 = v_27 - v_40;
    let v_46 = select(exp2(v_45), 0.0f, v_45 < (-126.0f));
    let v_47 = v_33 - v_40;
    let v_48 = select(exp2(v_47), 0.0f, v_47 < (-126.0f));
    let v_49 = v_39 - v_40;
    let v_50 = select(exp2(v_49), 0.0f, v_49 < (-126.0f));
    let v_51 = ((((r_2 * v_42) + (v_19.y * v_44)) + (v_25.y * v_46)) + (v_31.y * v_48)) + (v_37.y * v_50);
    let v_52 = ((((r_3 * vec4<f32>(v_42)) + (v_20 * vec4<f32>(v_44))) + (v_26 * vec4<f32>(v_46))) + (v_32 * vec4<f32>(v_48))) + (v_38 * vec4<f32>(v_50));
    r_1 = v_40;
    r_2 = v_51;
    r_3 = v_52;
  }
  if (v_4 == 0) & (v_5 == ((v_6 * 4) + v_7)) {
    let v_53 = 1.0f / max(0.5f, r_2);
    let v_54 = (((block_y * sizes.sequence_1) + v_12) * 2) + v_13;
    let v_55 = select(vec4<f32>(0.0f), r_3 * vec4<f32>(v_53), v_12 < v_10);
    let v_56 = bitcast<vec4<u32>>(v_55);
    let v_57 = (v_54 * 16) + (v_7 * 4);
    let v_58 = vec4<u32>(v_56.x, v_56.y, v_56.z, v_56.w);
    output_1[(v_57 >> 2u)] = v_58;
  }
}
