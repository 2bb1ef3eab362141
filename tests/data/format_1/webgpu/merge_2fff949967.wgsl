// merge_2fff949967
// For example, step 4 of program 1 in plan.json:
//   n0 = !(1 < query.shape[1])
//   n1 = (((query.shape[1] * 2) + 2) - 1) // 2
//   n2 = n1 == 1
//   n3 = ((total_sequence_length[0] + 64) - 1) // 64
//   n4 = max(512 // (n1 * query.shape[0]), 1)
//   n5 = ((n3 + n4) - 1) // n4
//   n6 = !(256 < total_sequence_length[0]) ? 1 : (((n3 + n5) - 1) // n5)
//   n7 = (((query.shape[1] * 16) + 8) - 1) // 8
//   n8 = n7 * query.shape[0]
//   runs if ((n0 && (min(n2, n6 == 1) == 0)) && n2) && (0 < n8)
//   sizes.blocks = n8
//   sizes.blocks_x = n7
//   sizes.blocks_y = query.shape[0]
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.splits_1 = n6
//   binding 1 = seqlens_k
//   binding 2 = output
//   binding 3 = workspace[0], of (n0 ? ((((query.shape[0] * query.shape[1]) * n6) * 40) * 4) : 0) bytes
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
var<workgroup> tile_1: array<vec4<f32>, 144>;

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
  let v_3 = i32(u32(thread) % 8u);
  let v_4 = thread >> 3u;
  let v_5 = (block_x * 8) + v_3;
  let v_6 = min(v_5 >> 3u, (v_1 * 2) - 1);
  let v_7 = min(i32(u32(v_5) % 8u), 3);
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
  let v_15 = ((v_2 + 64) - 1) >> 6u;
  for (var i_1 = 0; i_1 < v_15; i_1++) {
    let v_16 = (i_1 * 64) + v_4;
    let v_17 = (v_14 + min(v_16, v_2 - 1)) * 5;
    let v_18 = v_17 + v_7;
    let v_19 = partials_1[(((v_17 + 4) * 4) >> 2u)];
    let v_20 = partials_1[((v_18 * 4) >> 2u)];
    let v_21 = select(-2e+30f, v_19.x, v_16 < v_2);
    let v_22 = ((i_1 * 64) + v_4) + 16;
    let v_23 = (v_14 + min(v_22, v_2 - 1)) * 5;
    let v_24 = v_23 + v_7;
    let v_25 = partials_1[(((v_23 + 4) * 4) >> 2u)];
    let v_26 = partials_1[((v_24 * 4) >> 2u)];
    let v_27 = select(-2e+30f, v_25.x, v_22 < v_2);
    let v_28 = ((i_1 * 64) + v_4) + 32;
    let v_29 = (v_14 + min(v_28, v_2 - 1)) * 5;
    let v_30 = v_29 + v_7;
    let v_31 = partials_1[(((v_29 + 4) * 4) >> 2u)];
    let v_32 = partials_1[((v_30 * 4) >> 2u)];
    let v_33 = select(-2e+30f, v_31.x, v_28 < v_2);
    let v_34 = ((i_1 * 64) + v_4) + 48;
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
  let v_53 = v_4 * 9;
  let v_54 = v_53 + v_3;
  tile_1[v_54] = r_3;
  if v_3 == 0 {
    let v_55 = vec4<f32>(r_1, r_2, r_1, r_2);
    tile_1[(v_53 + 8)] = v_55;
  }
  workgroupBarrier();
  if (v_4 == 0) & (v_5 == ((v_6 * 8) + v_7)) {
    let v_56 = tile_1[8];
    let v_57 = tile_1[v_3];
    let v_58 = 9 + v_3;
    let v_59 = tile_1[17];
    let v_60 = tile_1[v_58];
    let v_61 = 18 + v_3;
    let v_62 = tile_1[26];
    let v_63 = tile_1[v_61];
    let v_64 = 27 + v_3;
    let v_65 = tile_1[35];
    let v_66 = tile_1[v_64];
    let v_67 = 36 + v_3;
    let v_68 = tile_1[44];
    let v_69 = tile_1[v_67];
    let v_70 = 45 + v_3;
    let v_71 = tile_1[53];
    let v_72 = tile_1[v_70];
    let v_73 = 54 + v_3;
    let v_74 = tile_1[62];
    let v_75 = tile_1[v_73];
    let v_76 = 63 + v_3;
    let v_77 = tile_1[71];
    let v_78 = tile_1[v_76];
    let v_79 = 72 + v_3;
    let v_80 = tile_1[80];
    let v_81 = tile_1[v_79];
    let v_82 = 81 + v_3;
    let v_83 = tile_1[89];
    let v_84 = tile_1[v_82];
    let v_85 = 90 + v_3;
    let v_86 = tile_1[98];
    let v_87 = tile_1[v_85];
    let v_88 = 99 + v_3;
    let v_89 = tile_1[107];
    let v_90 = tile_1[v_88];
    let v_91 = 108 + v_3;
    let v_92 = tile_1[116];
    let v_93 = tile_1[v_91];
    let v_94 = 117 + v_3;
    let v_95 = tile_1[125];
    let v_96 = tile_1[v_94];
    let v_97 = 126 + v_3;
    let v_98 = tile_1[134];
    let v_99 = tile_1[v_97];
    let v_100 = 135 + v_3;
    let v_101 = tile_1[143];
    let v_102 = tile_1[v_100];
    let v_103 = max(max(max(max(max(max(max(max(max(max(max(max(max(max(max(v_56.x, v_59.x), v_62.x), v_65.x), v_68.x), v_71.x), v_74.x), v_77.x), v_80.x), v_83.x), v_86.x), v_89.x), v_92.x), v_95.x), v_98.x), v_101.x);
    let v_104 = v_56.x - v_103;
    let v_105 = select(exp2(v_104), 0.0f, v_104 < (-126.0f));
    let v_106 = v_59.x - v_103;
    let v_107 = select(exp2(v_106), 0.0f, v_106 < (-126.0f));
    let v_108 = v_62.x - v_103;
    let v_109 = select(exp2(v_108), 0.0f, v_108 < (-126.0f));
    let v_110 = v_65.x - v_103;
    let v_111 = select(exp2(v_110), 0.0f, v_110 < (-126.0f));
    let v_112 = v_68.x - v_103;
    let v_113 = select(exp2(v_112), 0.0f, v_112 < (-126.0f));
    let v_114 = v_71.x - v_103;
    let v_115 = select(exp2(v_114), 0.0f, v_114 < (-126.0f));
    let v_116 = v_74.x - v_103;
    let v_117 = select(exp2(v_116), 0.0f, v_116 < (-126.0f));
    let v_118 = v_77.x - v_103;
    let v_119 = select(exp2(v_118), 0.0f, v_118 < (-126.0f));
    let v_120 = v_80.x - v_103;
    let v_121 = select(exp2(v_120), 0.0f, v_120 < (-126.0f));
    let v_122 = v_83.x - v_103;
    let v_123 = select(exp2(v_122), 0.0f, v_122 < (-126.0f));
    let v_124 = v_86.x - v_103;
    let v_125 = select(exp2(v_124), 0.0f, v_124 < (-126.0f));
    let v_126 = v_89.x - v_103;
    let v_127 = select(exp2(v_126), 0.0f, v_126 < (-126.0f));
    let v_128 = v_92.x - v_103;
    let v_129 = select(exp2(v_128), 0.0f, v_128 < (-126.0f));
    let v_130 = v_95.x - v_103;
    let v_131 = select(exp2(v_130), 0.0f, v_130 < (-126.0f));
    let v_132 = v_98.x - v_103;
    let v_133 = select(exp2(v_132), 0.0f, v_132 < (-126.0f));
    let v_134 = v_101.x - v_103;
    let v_135 = select(exp2(v_134), 0.0f, v_134 < (-126.0f));
    let v_136 = (((((((((((((((v_56.y * v_105) + (v_59.y * v_107)) + (v_62.y * v_109)) + (v_65.y * v_111)) + (v_68.y * v_113)) + (v_71.y * v_115)) + (v_74.y * v_117)) + (v_77.y * v_119)) + (v_80.y * v_121)) + (v_83.y * v_123)) + (v_86.y * v_125)) + (v_89.y * v_127)) + (v_92.y * v_129)) + (v_95.y * v_131)) + (v_98.y * v_133)) + (v_101.y * v_135);
    let v_137 = (((((((((((((((v_57 * vec4<f32>(v_105)) + (v_60 * vec4<f32>(v_107))) + (v_63 * vec4<f32>(v_109))) + (v_66 * vec4<f32>(v_111))) + (v_69 * vec4<f32>(v_113))) + (v_72 * vec4<f32>(v_115))) + (v_75 * vec4<f32>(v_117))) + (v_78 * vec4<f32>(v_119))) + (v_81 * vec4<f32>(v_121))) + (v_84 * vec4<f32>(v_123))) + (v_87 * vec4<f32>(v_125))) + (v_90 * vec4<f32>(v_127))) + (v_93 * vec4<f32>(v_129))) + (v_96 * vec4<f32>(v_131))) + (v_99 * vec4<f32>(v_133))) + (v_102 * vec4<f32>(v_135));
    let v_138 = 1.0f / max(0.5f, v_136);
    let v_139 = (((block_y * sizes.sequence_1) + v_12) * 2) + v_13;
    let v_140 = select(vec4<f32>(0.0f), v_137 * vec4<f32>(v_138), v_12 < v_10);
    let v_141 = bitcast<vec4<u32>>(v_140);
    let v_142 = (v_139 * 16) + (v_7 * 4);
    let v_143 = vec4<u32>(v_141.x, v_141.y, v_141.z, v_141.w);
    output_1[(v_142 >> 2u)] = v_143;
  }
}
