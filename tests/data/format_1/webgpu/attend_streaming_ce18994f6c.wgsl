// attend_streaming_ce18994f6c
// For example, step 12 of program 1 in plan.json:
//   n0 = (1 < query.shape[1]) && !(8 < query.shape[1])
//   n1 = (((query.shape[1] * 2) + 8) - 1) // 8
//   n2 = n1 == 1
//   n3 = ((total_sequence_length[0] + 64) - 1) // 64
//   n4 = max(512 // (n1 * query.shape[0]), 1)
//   n5 = ((n3 + n4) - 1) // n4
//   n6 = !(256 < total_sequence_length[0]) ? 1 : (((n3 + n5) - 1) // n5)
//   n7 = (n1 * n6) * query.shape[0]
//   runs if ((n0 && (min(n2, n6 == 1) == 0)) && !n2) && (0 < n7)
//   sizes.blocks = n7
//   sizes.blocks_x = n1
//   sizes.blocks_y = n6
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.rows_1 = max(past_key.shape[2], total_sequence_length[0])
//   sizes.splits_1 = n6
//   binding 1 = query
//   binding 2 = seqlens_k
//   binding 3 = cos_cache
//   binding 4 = sin_cache
//   binding 5 = inplace ? past_key : present_key
//   binding 6 = inplace ? past_value : present_value
//   binding 7 = workspace[1], of (n0 ? ((((query.shape[0] * query.shape[1]) * n6) * 40) * 4) : 0) bytes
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
  splits_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> query_1: array<vec4<f32>>; // float32
@group(0) @binding(2) var<storage, read> seqlens_k_1: array<i32>; // int32
@group(0) @binding(3) var<storage, read> cos_cache_1: array<vec4<f32>>; // float32
@group(0) @binding(4) var<storage, read> sin_cache_1: array<vec4<f32>>; // float32
@group(0) @binding(5) var<storage, read> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(6) var<storage, read> values_1: array<vec4<u32>>; // uint32
@group(0) @binding(7) var<storage, read_write> partials_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 640>;

fn floor_divide(a: i32, b: i32) -> i32 {
  let q = a / b;
  return q - i32((q * b != a) & ((a < i32(0)) != (b < i32(0))));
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
  let v_3 = seqlens_k_1[block_z];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  let v_5 = select(min(sizes.sequence_1, v_3 + 1), 0, v_4);
  let v_6 = select(v_3 + 1, 0, v_4);
  let v_7 = v_1 * 2;
  let v_8 = (((v_7 - 1) >> 3u) - block_x) * 8;
  let v_9 = min(v_8, v_7 - 1);
  let v_10 = v_9 >> 1u;
  let v_11 = i32(u32(v_9) % 2u);
  let v_12 = min(v_8 + 7, v_7 - 1);
  let v_13 = v_12 >> 1u;
  let v_14 = i32(u32(v_12) % 2u);
  let v_15 = select(0, ((((v_6 - v_5) + max(min(v_13, v_5 - 1), 0)) + 1) - 1) + 1, v_10 < v_5);
  let v_16 = floor_divide(((((v_15 + 64) - 1) >> 6u) + v_2) - 1, v_2) * 64;
  let v_17 = min(block_y * v_16, v_15);
  let v_18 = min(min(block_y * v_16, v_15) + v_16, v_15);
  let v_19 = block_z * sizes.rows_1;
  let v_20 = (((thread >> 1u) >> 1u) * 2) + i32(u32(thread) % 2u);
  let v_21 = i32(u32(thread >> 1u) % 2u);
  let v_22 = thread >> 3u;
  let v_23 = i32(u32(thread) % 8u);
  let v_24 = i32(u32(thread) % 128u);
  if v_24 < 32 {
    let v_25 = v_24 >> 2u;
    let v_26 = i32(u32(v_24) % 4u);
    let v_27 = min(v_8 + v_25, v_7 - 1);
    let v_28 = v_27 >> 1u;
    let v_29 = i32(u32(v_27) % 2u);
    let v_30 = (((block_z * sizes.sequence_1) + max(min(v_28, v_5 - 1), 0)) * 64) + (v_29 * 16);
    let v_31 = select(0, (v_6 - v_5) + max(min(v_28, v_5 - 1), 0), v_28 < v_5);
    let v_32 = v_31 * 8;
    let v_33 = min(v_26 * 4, 12);
    let v_34 = query_1[((v_30 + v_33) >> 2u)];
    let v_35 = select(0, v_33, true);
    let v_36 = v_35 - (((2 * (v_35 >> 3u)) - 1) * 8);
    let v_37 = query_1[((v_30 + v_36) >> 2u)];
    let v_38 = f32(((2 * (v_35 >> 3u)) - 1));
    let v_39 = v_32 + i32(u32(v_35) % 8u);
    let v_40 = cos_cache_1[(v_39 >> 2u)];
    let v_41 = v_32 + i32(u32(v_35) % 8u);
    let v_42 = sin_cache_1[(v_41 >> 2u)];
    let v_43 = select(v_34.x, (v_34.x * v_40.x) + (v_37.x * (v_38 * v_42.x)), true);
    let v_44 = select(v_34.y, (v_34.y * v_40.y) + (v_37.y * (v_38 * v_42.y)), true);
    let v_45 = select(v_34.z, (v_34.z * v_40.z) + (v_37.z * (v_38 * v_42.z)), true);
    let v_46 = select(v_34.w, (v_34.w * v_40.w) + (v_37.w * (v_38 * v_42.w)), true);
    let v_47 = vec4<f32>(v_43, v_44, v_45, v_46);
    let v_48 = v_47 * vec4<f32>(0.36067376f);
    tile_1[((v_25 * 4) + v_26)] = v_48;
  }
  workgroupBarrier();
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(-1e+30f);
  var r_2: vec4<f32>;
  r_2 = vec4<f32>(-1e+30f);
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
  var r_9: vec4<f32>;
  r_9 = vec4<f32>(0.0f);
  var r_10: vec4<f32>;
  r_10 = vec4<f32>(0.0f);
  var r_11: vec4<f32>;
  r_11 = vec4<f32>(0.0f);
  var r_12: vec4<f32>;
  r_12 = vec4<f32>(0.0f);
  let v_49 = max((v_18 - v_17) + 63, 0) >> 6u;
  for (var i_1 = 0; i_1 < v_49; i_1++) {
    let v_50 = v_17 + (i_1 * 64);
    let v_51 = min(v_21, 3);
    let v_52 = min(v_21 + 2, 3);
    let v_53 = v_19 + min(v_50 + v_20, v_18 - 1);
    let v_54 = (v_53 * 16) + (v_51 * 4);
    let v_55 = keys_1[(v_54 >> 2u)];
    let v_56 = (v_53 * 16) + (v_52 * 4);
    let v_57 = keys_1[(v_56 >> 2u)];
    let v_58 = min(v_23, 3);
    let v_59 = v_19 + min(v_50 + v_22, v_18 - 1);
    let v_60 = v_19 + min((v_50 + v_22) + 16, v_18 - 1);
    let v_61 = v_19 + min((v_50 + v_22) + 32, v_18 - 1);
    let v_62 = v_19 + min((v_50 + v_22) + 48, v_18 - 1);
    let v_63 = (v_59 * 16) + (v_58 * 4);
    let v_64 = values_1[(v_63 >> 2u)];
    let v_65 = (v_60 * 16) + (v_58 * 4);
    let v_66 = values_1[(v_65 >> 2u)];
    let v_67 = (v_61 * 16) + (v_58 * 4);
    let v_68 = values_1[(v_67 >> 2u)];
    let v_69 = (v_62 * 16) + (v_58 * 4);
    let v_70 = values_1[(v_69 >> 2u)];
    let v_71 = bitcast<vec4<f32>>(vec4<u32>(v_55.x, v_55.y, v_55.z, v_55.w));
    let v_72 = tile_1[v_21];
    let v_73 = fma(v_72, v_71, vec4<f32>(0.0f));
    let v_74 = tile_1[(v_21 + 4)];
    let v_75 = fma(v_74, v_71, vec4<f32>(0.0f));
    let v_76 = tile_1[(v_21 + 8)];
    let v_77 = fma(v_76, v_71, vec4<f32>(0.0f));
    let v_78 = tile_1[(v_21 + 12)];
    let v_79 = fma(v_78, v_71, vec4<f32>(0.0f));
    let v_80 = tile_1[(v_21 + 16)];
    let v_81 = fma(v_80, v_71, vec4<f32>(0.0f));
    let v_82 = tile_1[(v_21 + 20)];
    let v_83 = fma(v_82, v_71, vec4<f32>(0.0f));
    let v_84 = tile_1[(v_21 + 24)];
    let v_85 = fma(v_84, v_71, vec4<f32>(0.0f));
    let v_86 = tile_1[(v_21 + 28)];
    let v_87 = fma(v_86, v_71, vec4<f32>(0.0f));
    let v_88 = bitcast<vec4<f32>>(vec4<u32>(v_57.x, v_57.y, v_57.z, v_57.w));
    let v_89 = tile_1[(v_21 + 2)];
    let v_90 = fma(v_89, v_88, v_73);
    let v_91 = tile_1[(v_21 + 6)];
    let v_92 = fma(v_91, v_88, v_75);
    let v_93 = tile_1[(v_21 + 10)];
    let v_94 = fma(v_93, v_88, v_77);
    let v_95 = tile_1[(v_21 + 14)];
    let v_96 = fma(v_95, v_88, v_79);
    let v_97 = tile_1[(v_21 + 18)];
    let v_98 = fma(v_97, v_88, v_81);
    let v_99 = tile_1[(v_21 + 22)];
    let v_100 = fma(v_99, v_88, v_83);
    let v_101 = tile_1[(v_21 + 26)];
    let v_102 = fma(v_101, v_88, v_85);
    let v_103 = tile_1[(v_21 + 30)];
    let v_104 = fma(v_103, v_88, v_87);
    let v_105 = (v_21 * 128) + v_20;
    let v_106 = vec4<f32>(((v_90.x + v_90.y) + v_90.z) + v_90.w, ((v_92.x + v_92.y) + v_92.z) + v_92.w, ((v_94.x + v_94.y) + v_94.z) + v_94.w, ((v_96.x + v_96.y) + v_96.z) + v_96.w);
    let v_107 = vec4<f32>(((v_98.x + v_98.y) + v_98.z) + v_98.w, ((v_100.x + v_100.y) + v_100.z) + v_100.w, ((v_102.x + v_102.y) + v_102.z) + v_102.w, ((v_104.x + v_104.y) + v_104.z) + v_104.w);
    tile_1[(v_105 + 32)] = v_106;
    tile_1[(v_105 + 96)] = v_107;
    workgroupBarrier();
    let v_108 = i32(u32(thread) % 128u);
    let v_109 = (v_108 >> 6u) * 4;
    let v_110 = v_50 + i32(u32(v_108) % 64u);
    let v_111 = min(v_8 + v_109, v_7 - 1);
    let v_112 = v_111 >> 1u;
    let v_113 = i32(u32(v_111) % 2u);
    let v_114 = min(v_8 + (v_109 + 1), v_7 - 1);
    let v_115 = v_114 >> 1u;
    let v_116 = i32(u32(v_114) % 2u);
    let v_117 = min(v_8 + (v_109 + 2), v_7 - 1);
    let v_118 = v_117 >> 1u;
    let v_119 = i32(u32(v_117) % 2u);
    let v_120 = min(v_8 + (v_109 + 3), v_7 - 1);
    let v_121 = v_120 >> 1u;
    let v_122 = i32(u32(v_120) % 2u);
    let v_123 = tile_1[(v_108 + 32)] + tile_1[(v_108 + 160)];
    let v_124 = vec4<i32>(0, 0, 0, 0);
    let v_125 = vec4<i32>(min(((v_6 - v_5) + max(min(v_112, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_115, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_118, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_121, v_5 - 1), 0)) + 1, v_18));
    let v_126 = select(vec4<f32>(-2e+30f), v_123, (v_124 <= vec4<i32>(v_110)) & (vec4<i32>(v_110) < v_125));
    tile_1[(v_108 + 288)] = v_126;
    workgroupBarrier();
    let v_127 = tile_1[(v_22 + 288)];
    let v_128 = tile_1[(v_22 + 304)];
    let v_129 = tile_1[(v_22 + 320)];
    let v_130 = tile_1[(v_22 + 336)];
    let v_131 = max(max(max(max(v_127, v_128), v_129), v_130), r_1);
    let v_132 = (r_1 - v_131) * vec4<f32>(1.0f);
    let v_133 = select(exp2(v_132), vec4<f32>(0.0f), v_132 < vec4<f32>(-126.0f));
    let v_134 = r_3 * v_133;
    let v_135 = (v_127 - v_131) * vec4<f32>(1.0f);
    let v_136 = select(exp2(v_135), vec4<f32>(0.0f), v_135 < vec4<f32>(-126.0f));
    let v_137 = (v_128 - v_131) * vec4<f32>(1.0f);
    let v_138 = select(exp2(v_137), vec4<f32>(0.0f), v_137 < vec4<f32>(-126.0f));
    let v_139 = (v_129 - v_131) * vec4<f32>(1.0f);
    let v_140 = select(exp2(v_139), vec4<f32>(0.0f), v_139 < vec4<f32>(-126.0f));
    let v_141 = (v_130 - v_131) * vec4<f32>(1.0f);
    let v_142 = select(exp2(v_141), vec4<f32>(0.0f), v_141 < vec4<f32>(-126.0f));
    r_1 = v_131;
    r_3 = (((v_134 + v_136) + v_138) + v_140) + v_142;
    r_5 = r_5 * vec4<f32>(v_133.x);
    r_6 = r_6 * vec4<f32>(v_133.y);
    r_7 = r_7 * vec4<f32>(v_133.z);
    r_8 = r_8 * vec4<f32>(v_133.w);
    let v_143 = tile_1[(v_22 + 352)];
    let v_144 = tile_1[(v_22 + 368)];
    let v_145 = tile_1[(v_22 + 384)];
    let v_146 = tile_1[(v_22 + 400)];
    let v_147 = max(max(max(max(v_143, v_144), v_145), v_146), r_2);
    let v_148 = (r_2 - v_147) * vec4<f32>(1.0f);
    let v_149 = select(exp2(v_148), vec4<f32>(0.0f), v_148 < vec4<f32>(-126.0f));
    let v_150 = r_4 * v_149;
    let v_151 = (v_143 - v_147) * vec4<f32>(1.0f);
    let v_152 = select(exp2(v_151), vec4<f32>(0.0f), v_151 < vec4<f32>(-126.0f));
    let v_153 = (v_144 - v_147) * vec4<f32>(1.0f);
    let v_154 = select(exp2(v_153), vec4<f32>(0.0f), v_153 < vec4<f32>(-126.0f));
    let v_155 = (v_145 - v_147) * vec4<f32>(1.0f);
    let v_156 = select(exp2(v_155), vec4<f32>(0.0f), v_155 < vec4<f32>(-126.0f));
    let v_157 = (v_146 - v_147) * vec4<f32>(1.0f);
    let v_158 = select(exp2(v_157), vec4<f32>(0.0f), v_157 < vec4<f32>(-126.0f));
    r_2 = v_147;
    r_4 = (((v_150 + v_152) + v_154) + v_156) + v_158;
    r_9 = r_9 * vec4<f32>(v_149.x);
    r_10 = r_10 * vec4<f32>(v_149.y);
    r_11 = r_11 * vec4<f32>(v_149.z);
    r_12 = r_12 * vec4<f32>(v_149.w);
    let v_159 = bitcast<vec4<f32>>(vec4<u32>(v_64.x, v_64.y, v_64.z, v_64.w));
    r_5 = fma(v_159, vec4<f32>(v_136.x), r_5);
    r_6 = fma(v_159, vec4<f32>(v_136.y), r_6);
    r_7 = fma(v_159, vec4<f32>(v_136.z), r_7);
    r_8 = fma(v_159, vec4<f32>(v_136.w), r_8);
    r_9 = fma(v_159, vec4<f32>(v_152.x), r_9);
    r_10 = fma(v_159, vec4<f32>(v_152.y), r_10);
    r_11 = fma(v_159, vec4<f32>(v_152.z), r_11);
    r_12 = fma(v_159, vec4<f32>(v_152.w), r_12);
    let v_160 = bitcast<vec4<f32>>(vec4<u32>(v_66.x, v_66.y, v_66.z, v_66.w));
    r_5 = fma(v_160, vec4<f32>(v_138.x), r_5);
    r_6 = fma(v_160, vec4<f32>(v_138.y), r_6);
    r_7 = fma(v_160, vec4<f32>(v_138.z), r_7);
    r_8 = fma(v_160, vec4<f32>(v_138.w), r_8);
    r_9 = fma(v_160, vec4<f32>(v_154.x), r_9);
    r_10 = fma(v_160, vec4<f32>(v_154.y), r_10);
    r_11 = fma(v_160, vec4<f32>(v_154.z), r_11);
    r_12 = fma(v_160, vec4<f32>(v_154.w), r_12);
    let v_161 = bitcast<vec4<f32>>(vec4<u32>(v_68.x, v_68.y, v_68.z, v_68.w));
    r_5 = fma(v_161, vec4<f32>(v_140.x), r_5);
    r_6 = fma(v_161, vec4<f32>(v_140.y), r_6);
    r_7 = fma(v_161, vec4<f32>(v_140.z), r_7);
    r_8 = fma(v_161, vec4<f32>(v_140.w), r_8);
    r_9 = fma(v_161, vec4<f32>(v_156.x), r_9);
    r_10 = fma(v_161, vec4<f32>(v_156.y), r_10);
    r_11 = fma(v_161, vec4<f32>(v_156.z), r_11);
    r_12 = fma(v_161, vec4<f32>(v_156.w), r_12);
    let v_162 = bitcast<vec4<f32>>(vec4<u32>(v_70.x, v_70.y, v_70.z, v_70.w));
    r_5 = fma(v_162, vec4<f32>(v_142.x), r_5);
    r_6 = fma(v_162, vec4<f32>(v_142.y), r_6);
    r_7 = fma(v_162, vec4<f32>(v_142.z), r_7);
    r_8 = fma(v_162, vec4<f32>(v_142.w), r_8);
    r_9 = fma(v_162, vec4<f32>(v_158.x), r_9);
    r_10 = fma(v_162, vec4<f32>(v_158.y), r_10);
    r_11 = fma(v_162, vec4<f32>(v_158.z), r_11);
    r_12 = fma(v_162, vec4<f32>(v_158.w), r_12);
  }
  workgroupBarrier();
  if v_23 < 4 {
    let v_163 = v_22 * 5;
    let v_164 = v_163 + v_23;
    tile_1[v_164] = r_5;
    if v_23 == 0 {
      let v_165 = vec4<f32>(r_1.x, r_3.x, r_1.x, r_3.x);
      tile_1[(v_163 + 4)] = v_165;
    }
    let v_166 = (v_22 + 16) * 5;
    let v_167 = v_166 + v_23;
    tile_1[v_167] = r_6;
    if v_23 == 0 {
      let v_168 = vec4<f32>(r_1.y, r_3.y, r_1.y, r_3.y);
      tile_1[(v_166 + 4)] = v_168;
    }
    let v_169 = (v_22 + 32) * 5;
    let v_170 = v_169 + v_23;
    tile_1[v_170] = r_7;
    if v_23 == 0 {
      let v_171 = vec4<f32>(r_1.z, r_3.z, r_1.z, r_3.z);
      tile_1[(v_169 + 4)] = v_171;
    }
    let v_172 = (v_22 + 48) * 5;
    let v_173 = v_172 + v_23;
    tile_1[v_173] = r_8;
    if v_23 == 0 {
      let v_174 = vec4<f32>(r_1.w, r_3.w, r_1.w, r_3.w);
      tile_1[(v_172 + 4)] = v_174;
    }
    let v_175 = (v_22 + 64) * 5;
    let v_176 = v_175 + v_23;
    tile_1[v_176] = r_9;
    if v_23 == 0 {
      let v_177 = vec4<f32>(r_2.x, r_4.x, r_2.x, r_4.x);
      tile_1[(v_175 + 4)] = v_177;
    }
    let v_178 = (v_22 + 80) * 5;
    let v_179 = v_178 + v_23;
    tile_1[v_179] = r_10;
    if v_23 == 0 {
      let v_180 = vec4<f32>(r_2.y, r_4.y, r_2.y, r_4.y);
      tile_1[(v_178 + 4)] = v_180;
    }
    let v_181 = (v_22 + 96) * 5;
    let v_182 = v_181 + v_23;
    tile_1[v_182] = r_11;
    if v_23 == 0 {
      let v_183 = vec4<f32>(r_2.z, r_4.z, r_2.z, r_4.z);
      tile_1[(v_181 + 4)] = v_183;
    }
    let v_184 = (v_22 + 112) * 5;
    let v_185 = v_184 + v_23;
    tile_1[v_185] = r_12;
    if v_23 == 0 {
      let v_186 = vec4<f32>(r_2.w, r_4.w, r_2.w, r_4.w);
      tile_1[(v_184 + 4)] = v_186;
    }
  }
  workgroupBarrier();
  let v_187 = i32(u32(thread) % 128u);
  if v_187 < 32 {
    let v_188 = v_187 >> 2u;
    let v_189 = i32(u32(v_187) % 4u);
    if (v_8 + v_188) < v_7 {
      let v_190 = (v_188 * 16) * 5;
      let v_191 = v_190 + v_189;
      let v_192 = tile_1[(v_190 + 4)];
      let v_193 = tile_1[v_191];
      let v_194 = ((v_188 * 16) + 1) * 5;
      let v_195 = v_194 + v_189;
      let v_196 = tile_1[(v_194 + 4)];
      let v_197 = tile_1[v_195];
      let v_198 = ((v_188 * 16) + 2) * 5;
      let v_199 = v_198 + v_189;
      let v_200 = tile_1[(v_198 + 4)];
      let v_201 = tile_1[v_199];
      let v_202 = ((v_188 * 16) + 3) * 5;
      let v_203 = v_202 + v_189;
      let v_204 = tile_1[(v_202 + 4)];
      let v_205 = tile_1[v_203];
      let v_206 = ((v_188 * 16) + 4) * 5;
      let v_207 = v_206 + v_189;
      let v_208 = tile_1[(v_206 + 4)];
      let v_209 = tile_1[v_207];
      let v_210 = ((v_188 * 16) + 5) * 5;
      let v_211 = v_210 + v_189;
      let v_212 = tile_1[(v_210 + 4)];
      let v_213 = tile_1[v_211];
      let v_214 = ((v_188 * 16) + 6) * 5;
      let v_215 = v_214 + v_189;
      let v_216 = tile_1[(v_214 + 4)];
      let v_217 = tile_1[v_215];
      let v_218 = ((v_188 * 16) + 7) * 5;
      let v_219 = v_218 + v_189;
      let v_220 = tile_1[(v_218 + 4)];
      let v_221 = tile_1[v_219];
      let v_222 = ((v_188 * 16) + 8) * 5;
      let v_223 = v_222 + v_189;
      let v_224 = tile_1[(v_222 + 4)];
      let v_225 = tile_1[v_223];
      let v_226 = ((v_188 * 16) + 9) * 5;
      let v_227 = v_226 + v_189;
      let v_228 = tile_1[(v_226 + 4)];
      let v_229 = tile_1[v_227];
      let v_230 = ((v_188 * 16) + 10) * 5;
      let v_231 = v_230 + v_189;
      let v_232 = tile_1[(v_230 + 4)];
      let v_233 = tile_1[v_231];
      let v_234 = ((v_188 * 16) + 11) * 5;
      let v_235 = v_234 + v_189;
      let v_236 = tile_1[(v_234 + 4)];
      let v_237 = tile_1[v_235];
      let v_238 = ((v_188 * 16) + 12) * 5;
      let v_239 = v_238 + v_189;
      let v_240 = tile_1[(v_238 + 4)];
      let v_241 = tile_1[v_239];
      let v_242 = ((v_188 * 16) + 13) * 5;
      let v_243 = v_242 + v_189;
      let v_244 = tile_1[(v_242 + 4)];
      let v_245 = tile_1[v_243];
      let v_246 = ((v_188 * 16) + 14) * 5;
      let v_247 = v_246 + v_189;
      let v_248 = tile_1[(v_246 + 4)];
      let v_249 = tile_1[v_247];
      let v_250 = ((v_188 * 16) + 15) * 5;
      let v_251 = v_250 + v_189;
      let v_252 = tile_1[(v_250 + 4)];
      let v_253 = tile_1[v_251];
      let v_254 = max(max(max(max(max(max(max(max(max(max(max(max(max(max(max(v_192.x, v_196.x), v_200.x), v_204.x), v_208.x), v_212.x), v_216.x), v_220.x), v_224.x), v_228.x), v_232.x), v_236.x), v_240.x), v_244.x), v_248.x), v_252.x);
      let v_255 = v_192.x - v_254;
      let v_256 = select(exp2(v_255), 0.0f, v_255 < (-126.0f));
      let v_257 = v_196.x - v_254;
      let v_258 = select(exp2(v_257), 0.0f, v_257 < (-126.0f));
      let v_259 = v_200.x - v_254;
      let v_260 = select(exp2(v_259), 0.0f, v_259 < (-126.0f));
      let v_261 = v_204.x - v_254;
      let v_262 = select(exp2(v_261), 0.0f, v_261 < (-126.0f));
      let v_263 = v_208.x - v_254;
      let v_264 = select(exp2(v_263), 0.0f, v_263 < (-126.0f));
      let v_265 = v_212.x - v_254;
      let v_266 = select(exp2(v_265), 0.0f, v_265 < (-126.0f));
      let v_267 = v_216.x - v_254;
      let v_268 = select(exp2(v_267), 0.0f, v_267 < (-126.0f));
      let v_269 = v_220.x - v_254;
      let v_270 = select(exp2(v_269), 0.0f, v_269 < (-126.0f));
      let v_271 = v_224.x - v_254;
      let v_272 = select(exp2(v_271), 0.0f, v_271 < (-126.0f));
      let v_273 = v_228.x - v_254;
      let v_274 = select(exp2(v_273), 0.0f, v_273 < (-126.0f));
      let v_275 = v_232.x - v_254;
      let v_276 = select(exp2(v_275), 0.0f, v_275 < (-126.0f));
      let v_277 = v_236.x - v_254;
      let v_278 = select(exp2(v_277), 0.0f, v_277 < (-126.0f));
      let v_279 = v_240.x - v_254;
      let v_280 = select(exp2(v_279), 0.0f, v_279 < (-126.0f));
      let v_281 = v_244.x - v_254;
      let v_282 = select(exp2(v_281), 0.0f, v_281 < (-126.0f));
      let v_283 = v_248.x - v_254;
      let v_284 = select(exp2(v_283), 0.0f, v_283 < (-126.0f));
      let v_285 = v_252.x - v_254;
      let v_286 = select(exp2(v_285), 0.0f, v_285 < (-126.0f));
      let v_287 = (((((((((((((((v_192.y * v_256) + (v_196.y * v_258)) + (v_200.y * v_260)) + (v_204.y * v_262)) + (v_208.y * v_264)) + (v_212.y * v_266)) + (v_216.y * v_268)) + (v_220.y * v_270)) + (v_224.y * v_272)) + (v_228.y * v_274)) + (v_232.y * v_276)) + (v_236.y * v_278)) + (v_240.y * v_280)) + (v_244.y * v_282)) + (v_248.y * v_284)) + (v_252.y * v_286);
      let v_288 = (((((((((((((((v_193 * vec4<f32>(v_256)) + (v_197 * vec4<f32>(v_258))) + (v_201 * vec4<f32>(v_260))) + (v_205 * vec4<f32>(v_262))) + (v_209 * vec4<f32>(v_264))) + (v_213 * vec4<f32>(v_266))) + (v_217 * vec4<f32>(v_268))) + (v_221 * vec4<f32>(v_270))) + (v_225 * vec4<f32>(v_272))) + (v_229 * vec4<f32>(v_274))) + (v_233 * vec4<f32>(v_276))) + (v_237 * vec4<f32>(v_278))) + (v_241 * vec4<f32>(v_280))) + (v_245 * vec4<f32>(v_282))) + (v_249 * vec4<f32>(v_284))) + (v_253 * vec4<f32>(v_286));
      let v_289 = min(v_8 + v_188, v_7 - 1);
      let v_290 = v_289 >> 1u;
      let v_291 = i32(u32(v_289) % 2u);
      let v_292 = ((((((block_z * sizes.sequence_1) + v_290) * 2) + v_291) * v_2) + block_y) * 5;
      let v_293 = v_292 + v_189;
      partials_1[((v_293 * 4) >> 2u)] = v_288;
      if v_189 == 0 {
        let v_294 = vec4<f32>(v_254, v_287, v_254, v_287);
        partials_1[(((v_292 + 4) * 4) >> 2u)] = v_294;
      }
    }
  }
}
