// attend_streaming_21cb9c6616
// For example, step 9 of program 1 in plan.json:
//   n0 = (1 < query.shape[1]) && !(8 < query.shape[1])
//   n1 = (((query.shape[1] * 2) + 8) - 1) // 8
//   n2 = n1 == 1
//   n3 = ((total_sequence_length[0] + 64) - 1) // 64
//   n4 = max(512 // (n1 * query.shape[0]), 1)
//   n5 = ((n3 + n4) - 1) // n4
//   n6 = !(256 < total_sequence_length[0]) ? 1 : (((n3 + n5) - 1) // n5)
//   n7 = (n1 * n6) * query.shape[0]
//   runs if ((n0 && (min(n2, n6 == 1) == 0)) && n2) && (0 < n7)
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
@group(0) @binding(5) var<storage, read_write> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(6) var<storage, read_write> values_1: array<vec4<u32>>; // uint32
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
  let v_49 = max(v_17, v_6 - v_5);
  let v_50 = (v_18 - v_49) * 4;
  if !false {
    let v_51 = max((v_50 - (127 - thread)) + 127, 0) >> 7u;
    for (var i_1 = 0; i_1 < v_51; i_1++) {
      let v_52 = (127 - thread) + (i_1 * 128);
      let v_53 = (v_49 - (v_6 - v_5)) + (v_52 >> 2u);
      let v_54 = i32(u32(v_52) % 4u);
      let v_55 = (block_z * sizes.rows_1) + ((v_6 - v_5) + max(min(v_53, v_5 - 1), 0));
      let v_56 = (((block_z * sizes.sequence_1) + max(min(v_53, v_5 - 1), 0)) * 64) + 32;
      let v_57 = select(0, (v_6 - v_5) + max(min(v_53, v_5 - 1), 0), v_53 < v_5);
      let v_58 = v_57 * 8;
      let v_59 = min(v_54 * 4, 12);
      let v_60 = query_1[((v_56 + v_59) >> 2u)];
      let v_61 = select(0, v_59, true);
      let v_62 = v_61 - (((2 * (v_61 >> 3u)) - 1) * 8);
      let v_63 = query_1[((v_56 + v_62) >> 2u)];
      let v_64 = f32(((2 * (v_61 >> 3u)) - 1));
      let v_65 = v_58 + i32(u32(v_61) % 8u);
      let v_66 = cos_cache_1[(v_65 >> 2u)];
      let v_67 = v_58 + i32(u32(v_61) % 8u);
      let v_68 = sin_cache_1[(v_67 >> 2u)];
      let v_69 = select(v_60.x, (v_60.x * v_66.x) + (v_63.x * (v_64 * v_68.x)), true);
      let v_70 = select(v_60.y, (v_60.y * v_66.y) + (v_63.y * (v_64 * v_68.y)), true);
      let v_71 = select(v_60.z, (v_60.z * v_66.z) + (v_63.z * (v_64 * v_68.z)), true);
      let v_72 = select(v_60.w, (v_60.w * v_66.w) + (v_63.w * (v_64 * v_68.w)), true);
      let v_73 = vec4<f32>(v_69, v_70, v_71, v_72);
      let v_74 = (((block_z * sizes.sequence_1) + max(min(v_53, v_5 - 1), 0)) * 64) + 48;
      let v_75 = min(v_54 * 4, 12);
      let v_76 = query_1[((v_74 + v_75) >> 2u)];
      let v_77 = vec4<f32>(v_76.x, v_76.y, v_76.z, v_76.w);
      let v_78 = bitcast<vec4<u32>>(v_73);
      let v_79 = (v_55 * 16) + (v_54 * 4);
      let v_80 = vec4<u32>(v_78.x, v_78.y, v_78.z, v_78.w);
      keys_1[(v_79 >> 2u)] = v_80;
      let v_81 = bitcast<vec4<u32>>(v_77);
      let v_82 = (v_55 * 16) + (v_54 * 4);
      let v_83 = vec4<u32>(v_81.x, v_81.y, v_81.z, v_81.w);
      values_1[(v_82 >> 2u)] = v_83;
    }
  }
  storageBarrier();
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
  let v_84 = max((v_18 - v_17) + 63, 0) >> 6u;
  for (var i_2 = 0; i_2 < v_84; i_2++) {
    let v_85 = v_17 + (i_2 * 64);
    let v_86 = min(v_21, 3);
    let v_87 = min(v_21 + 2, 3);
    let v_88 = v_19 + min(v_85 + v_20, v_18 - 1);
    let v_89 = (v_88 * 16) + (v_86 * 4);
    let v_90 = keys_1[(v_89 >> 2u)];
    let v_91 = (v_88 * 16) + (v_87 * 4);
    let v_92 = keys_1[(v_91 >> 2u)];
    let v_93 = min(v_23, 3);
    let v_94 = v_19 + min(v_85 + v_22, v_18 - 1);
    let v_95 = v_19 + min((v_85 + v_22) + 16, v_18 - 1);
    let v_96 = v_19 + min((v_85 + v_22) + 32, v_18 - 1);
    let v_97 = v_19 + min((v_85 + v_22) + 48, v_18 - 1);
    let v_98 = (v_94 * 16) + (v_93 * 4);
    let v_99 = values_1[(v_98 >> 2u)];
    let v_100 = (v_95 * 16) + (v_93 * 4);
    let v_101 = values_1[(v_100 >> 2u)];
    let v_102 = (v_96 * 16) + (v_93 * 4);
    let v_103 = values_1[(v_102 >> 2u)];
    let v_104 = (v_97 * 16) + (v_93 * 4);
    let v_105 = values_1[(v_104 >> 2u)];
    let v_106 = bitcast<vec4<f32>>(vec4<u32>(v_90.x, v_90.y, v_90.z, v_90.w));
    let v_107 = tile_1[v_21];
    let v_108 = fma(v_107, v_106, vec4<f32>(0.0f));
    let v_109 = tile_1[(v_21 + 4)];
    let v_110 = fma(v_109, v_106, vec4<f32>(0.0f));
    let v_111 = tile_1[(v_21 + 8)];
    let v_112 = fma(v_111, v_106, vec4<f32>(0.0f));
    let v_113 = tile_1[(v_21 + 12)];
    let v_114 = fma(v_113, v_106, vec4<f32>(0.0f));
    let v_115 = tile_1[(v_21 + 16)];
    let v_116 = fma(v_115, v_106, vec4<f32>(0.0f));
    let v_117 = tile_1[(v_21 + 20)];
    let v_118 = fma(v_117, v_106, vec4<f32>(0.0f));
    let v_119 = tile_1[(v_21 + 24)];
    let v_120 = fma(v_119, v_106, vec4<f32>(0.0f));
    let v_121 = tile_1[(v_21 + 28)];
    let v_122 = fma(v_121, v_106, vec4<f32>(0.0f));
    let v_123 = bitcast<vec4<f32>>(vec4<u32>(v_92.x, v_92.y, v_92.z, v_92.w));
    let v_124 = tile_1[(v_21 + 2)];
    let v_125 = fma(v_124, v_123, v_108);
    let v_126 = tile_1[(v_21 + 6)];
    let v_127 = fma(v_126, v_123, v_110);
    let v_128 = tile_1[(v_21 + 10)];
    let v_129 = fma(v_128, v_123, v_112);
    let v_130 = tile_1[(v_21 + 14)];
    let v_131 = fma(v_130, v_123, v_114);
    let v_132 = tile_1[(v_21 + 18)];
    let v_133 = fma(v_132, v_123, v_116);
    let v_134 = tile_1[(v_21 + 22)];
    let v_135 = fma(v_134, v_123, v_118);
    let v_136 = tile_1[(v_21 + 26)];
    let v_137 = fma(v_136, v_123, v_120);
    let v_138 = tile_1[(v_21 + 30)];
    let v_139 = fma(v_138, v_123, v_122);
    let v_140 = (v_21 * 128) + v_20;
    let v_141 = vec4<f32>(((v_125.x + v_125.y) + v_125.z) + v_125.w, ((v_127.x + v_127.y) + v_127.z) + v_127.w, ((v_129.x + v_129.y) + v_129.z) + v_129.w, ((v_131.x + v_131.y) + v_131.z) + v_131.w);
    let v_142 = vec4<f32>(((v_133.x + v_133.y) + v_133.z) + v_133.w, ((v_135.x + v_135.y) + v_135.z) + v_135.w, ((v_137.x + v_137.y) + v_137.z) + v_137.w, ((v_139.x + v_139.y) + v_139.z) + v_139.w);
    tile_1[(v_140 + 32)] = v_141;
    tile_1[(v_140 + 96)] = v_142;
    workgroupBarrier();
    let v_143 = i32(u32(thread) % 128u);
    let v_144 = (v_143 >> 6u) * 4;
    let v_145 = v_85 + i32(u32(v_143) % 64u);
    let v_146 = min(v_8 + v_144, v_7 - 1);
    let v_147 = v_146 >> 1u;
    let v_148 = i32(u32(v_146) % 2u);
    let v_149 = min(v_8 + (v_144 + 1), v_7 - 1);
    let v_150 = v_149 >> 1u;
    let v_151 = i32(u32(v_149) % 2u);
    let v_152 = min(v_8 + (v_144 + 2), v_7 - 1);
    let v_153 = v_152 >> 1u;
    let v_154 = i32(u32(v_152) % 2u);
    let v_155 = min(v_8 + (v_144 + 3), v_7 - 1);
    let v_156 = v_155 >> 1u;
    let v_157 = i32(u32(v_155) % 2u);
    let v_158 = tile_1[(v_143 + 32)] + tile_1[(v_143 + 160)];
    let v_159 = vec4<i32>(0, 0, 0, 0);
    let v_160 = vec4<i32>(min(((v_6 - v_5) + max(min(v_147, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_150, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_153, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_156, v_5 - 1), 0)) + 1, v_18));
    let v_161 = select(vec4<f32>(-2e+30f), v_158, (v_159 <= vec4<i32>(v_145)) & (vec4<i32>(v_145) < v_160));
    tile_1[(v_143 + 288)] = v_161;
    workgroupBarrier();
    let v_162 = tile_1[(v_22 + 288)];
    let v_163 = tile_1[(v_22 + 304)];
    let v_164 = tile_1[(v_22 + 320)];
    let v_165 = tile_1[(v_22 + 336)];
    let v_166 = max(max(max(max(v_162, v_163), v_164), v_165), r_1);
    let v_167 = (r_1 - v_166) * vec4<f32>(1.0f);
    let v_168 = select(exp2(v_167), vec4<f32>(0.0f), v_167 < vec4<f32>(-126.0f));
    let v_169 = r_3 * v_168;
    let v_170 = (v_162 - v_166) * vec4<f32>(1.0f);
    let v_171 = select(exp2(v_170), vec4<f32>(0.0f), v_170 < vec4<f32>(-126.0f));
    let v_172 = (v_163 - v_166) * vec4<f32>(1.0f);
    let v_173 = select(exp2(v_172), vec4<f32>(0.0f), v_172 < vec4<f32>(-126.0f));
    let v_174 = (v_164 - v_166) * vec4<f32>(1.0f);
    let v_175 = select(exp2(v_174), vec4<f32>(0.0f), v_174 < vec4<f32>(-126.0f));
    let v_176 = (v_165 - v_166) * vec4<f32>(1.0f);
    let v_177 = select(exp2(v_176), vec4<f32>(0.0f), v_176 < vec4<f32>(-126.0f));
    r_1 = v_166;
    r_3 = (((v_169 + v_171) + v_173) + v_175) + v_177;
    r_5 = r_5 * vec4<f32>(v_168.x);
    r_6 = r_6 * vec4<f32>(v_168.y);
    r_7 = r_7 * vec4<f32>(v_168.z);
    r_8 = r_8 * vec4<f32>(v_168.w);
    let v_178 = tile_1[(v_22 + 352)];
    let v_179 = tile_1[(v_22 + 368)];
    let v_180 = tile_1[(v_22 + 384)];
    let v_181 = tile_1[(v_22 + 400)];
    let v_182 = max(max(max(max(v_178, v_179), v_180), v_181), r_2);
    let v_183 = (r_2 - v_182) * vec4<f32>(1.0f);
    let v_184 = select(exp2(v_183), vec4<f32>(0.0f), v_183 < vec4<f32>(-126.0f));
    let v_185 = r_4 * v_184;
    let v_186 = (v_178 - v_182) * vec4<f32>(1.0f);
    let v_187 = select(exp2(v_186), vec4<f32>(0.0f), v_186 < vec4<f32>(-126.0f));
    let v_188 = (v_179 - v_182) * vec4<f32>(1.0f);
    let v_189 = select(exp2(v_188), vec4<f32>(0.0f), v_188 < vec4<f32>(-126.0f));
    let v_190 = (v_180 - v_182) * vec4<f32>(1.0f);
    let v_191 = select(exp2(v_190), vec4<f32>(0.0f), v_190 < vec4<f32>(-126.0f));
    let v_192 = (v_181 - v_182) * vec4<f32>(1.0f);
    let v_193 = select(exp2(v_192), vec4<f32>(0.0f), v_192 < vec4<f32>(-126.0f));
    r_2 = v_182;
    r_4 = (((v_185 + v_187) + v_189) + v_191) + v_193;
    r_9 = r_9 * vec4<f32>(v_184.x);
    r_10 = r_10 * vec4<f32>(v_184.y);
    r_11 = r_11 * vec4<f32>(v_184.z);
    r_12 = r_12 * vec4<f32>(v_184.w);
    let v_194 = bitcast<vec4<f32>>(vec4<u32>(v_99.x, v_99.y, v_99.z, v_99.w));
    r_5 = fma(v_194, vec4<f32>(v_171.x), r_5);
    r_6 = fma(v_194, vec4<f32>(v_171.y), r_6);
    r_7 = fma(v_194, vec4<f32>(v_171.z), r_7);
    r_8 = fma(v_194, vec4<f32>(v_171.w), r_8);
    r_9 = fma(v_194, vec4<f32>(v_187.x), r_9);
    r_10 = fma(v_194, vec4<f32>(v_187.y), r_10);
    r_11 = fma(v_194, vec4<f32>(v_187.z), r_11);
    r_12 = fma(v_194, vec4<f32>(v_187.w), r_12);
    let v_195 = bitcast<vec4<f32>>(vec4<u32>(v_101.x, v_101.y, v_101.z, v_101.w));
    r_5 = fma(v_195, vec4<f32>(v_173.x), r_5);
    r_6 = fma(v_195, vec4<f32>(v_173.y), r_6);
    r_7 = fma(v_195, vec4<f32>(v_173.z), r_7);
    r_8 = fma(v_195, vec4<f32>(v_173.w), r_8);
    r_9 = fma(v_195, vec4<f32>(v_189.x), r_9);
    r_10 = fma(v_195, vec4<f32>(v_189.y), r_10);
    r_11 = fma(v_195, vec4<f32>(v_189.z), r_11);
    r_12 = fma(v_195, vec4<f32>(v_189.w), r_12);
    let v_196 = bitcast<vec4<f32>>(vec4<u32>(v_103.x, v_103.y, v_103.z, v_103.w));
    r_5 = fma(v_196, vec4<f32>(v_175.x), r_5);
    r_6 = fma(v_196, vec4<f32>(v_175.y), r_6);
    r_7 = fma(v_196, vec4<f32>(v_175.z), r_7);
    r_8 = fma(v_196, vec4<f32>(v_175.w), r_8);
    r_9 = fma(v_196, vec4<f32>(v_191.x), r_9);
    r_10 = fma(v_196, vec4<f32>(v_191.y), r_10);
    r_11 = fma(v_196, vec4<f32>(v_191.z), r_11);
    r_12 = fma(v_196, vec4<f32>(v_191.w), r_12);
    let v_197 = bitcast<vec4<f32>>(vec4<u32>(v_105.x, v_105.y, v_105.z, v_105.w));
    r_5 = fma(v_197, vec4<f32>(v_177.x), r_5);
    r_6 = fma(v_197, vec4<f32>(v_177.y), r_6);
    r_7 = fma(v_197, vec4<f32>(v_177.z), r_7);
    r_8 = fma(v_197, vec4<f32>(v_177.w), r_8);
    r_9 = fma(v_197, vec4<f32>(v_193.x), r_9);
    r_10 = fma(v_197, vec4<f32>(v_193.y), r_10);
    r_11 = fma(v_197, vec4<f32>(v_193.z), r_11);
    r_12 = fma(v_197, vec4<f32>(v_193.w), r_12);
  }
  workgroupBarrier();
  if v_23 < 4 {
    let v_198 = v_22 * 5;
    let v_199 = v_198 + v_23;
    tile_1[v_199] = r_5;
    if v_23 == 0 {
      let v_200 = vec4<f32>(r_1.x, r_3.x, r_1.x, r_3.x);
      tile_1[(v_198 + 4)] = v_200;
    }
    let v_201 = (v_22 + 16) * 5;
    let v_202 = v_201 + v_23;
    tile_1[v_202] = r_6;
    if v_23 == 0 {
      let v_203 = vec4<f32>(r_1.y, r_3.y, r_1.y, r_3.y);
      tile_1[(v_201 + 4)] = v_203;
    }
    let v_204 = (v_22 + 32) * 5;
    let v_205 = v_204 + v_23;
    tile_1[v_205] = r_7;
    if v_23 == 0 {
      let v_206 = vec4<f32>(r_1.z, r_3.z, r_1.z, r_3.z);
      tile_1[(v_204 + 4)] = v_206;
    }
    let v_207 = (v_22 + 48) * 5;
    let v_208 = v_207 + v_23;
    tile_1[v_208] = r_8;
    if v_23 == 0 {
      let v_209 = vec4<f32>(r_1.w, r_3.w, r_1.w, r_3.w);
      tile_1[(v_207 + 4)] = v_209;
    }
    let v_210 = (v_22 + 64) * 5;
    let v_211 = v_210 + v_23;
    tile_1[v_211] = r_9;
    if v_23 == 0 {
      let v_212 = vec4<f32>(r_2.x, r_4.x, r_2.x, r_4.x);
      tile_1[(v_210 + 4)] = v_212;
    }
    let v_213 = (v_22 + 80) * 5;
    let v_214 = v_213 + v_23;
    tile_1[v_214] = r_10;
    if v_23 == 0 {
      let v_215 = vec4<f32>(r_2.y, r_4.y, r_2.y, r_4.y);
      tile_1[(v_213 + 4)] = v_215;
    }
    let v_216 = (v_22 + 96) * 5;
    let v_217 = v_216 + v_23;
    tile_1[v_217] = r_11;
    if v_23 == 0 {
      let v_218 = vec4<f32>(r_2.z, r_4.z, r_2.z, r_4.z);
      tile_1[(v_216 + 4)] = v_218;
    }
    let v_219 = (v_22 + 112) * 5;
    let v_220 = v_219 + v_23;
    tile_1[v_220] = r_12;
    if v_23 == 0 {
      let v_221 = vec4<f32>(r_2.w, r_4.w, r_2.w, r_4.w);
      tile_1[(v_219 + 4)] = v_221;
    }
  }
  workgroupBarrier();
  let v_222 = i32(u32(thread) % 128u);
  if v_222 < 32 {
    let v_223 = v_222 >> 2u;
    let v_224 = i32(u32(v_222) % 4u);
    if (v_8 + v_223) < v_7 {
      let v_225 = (v_223 * 16) * 5;
      let v_226 = v_225 + v_224;
      let v_227 = tile_1[(v_225 + 4)];
      let v_228 = tile_1[v_226];
      let v_229 = ((v_223 * 16) + 1) * 5;
      let v_230 = v_229 + v_224;
      let v_231 = tile_1[(v_229 + 4)];
      let v_232 = tile_1[v_230];
      let v_233 = ((v_223 * 16) + 2) * 5;
      let v_234 = v_233 + v_224;
      let v_235 = tile_1[(v_233 + 4)];
      let v_236 = tile_1[v_234];
      let v_237 = ((v_223 * 16) + 3) * 5;
      let v_238 = v_237 + v_224;
      let v_239 = tile_1[(v_237 + 4)];
      let v_240 = tile_1[v_238];
      let v_241 = ((v_223 * 16) + 4) * 5;
      let v_242 = v_241 + v_224;
      let v_243 = tile_1[(v_241 + 4)];
      let v_244 = tile_1[v_242];
      let v_245 = ((v_223 * 16) + 5) * 5;
      let v_246 = v_245 + v_224;
      let v_247 = tile_1[(v_245 + 4)];
      let v_248 = tile_1[v_246];
      let v_249 = ((v_223 * 16) + 6) * 5;
      let v_250 = v_249 + v_224;
      let v_251 = tile_1[(v_249 + 4)];
      let v_252 = tile_1[v_250];
      let v_253 = ((v_223 * 16) + 7) * 5;
      let v_254 = v_253 + v_224;
      let v_255 = tile_1[(v_253 + 4)];
      let v_256 = tile_1[v_254];
      let v_257 = ((v_223 * 16) + 8) * 5;
      let v_258 = v_257 + v_224;
      let v_259 = tile_1[(v_257 + 4)];
      let v_260 = tile_1[v_258];
      let v_261 = ((v_223 * 16) + 9) * 5;
      let v_262 = v_261 + v_224;
      let v_263 = tile_1[(v_261 + 4)];
      let v_264 = tile_1[v_262];
      let v_265 = ((v_223 * 16) + 10) * 5;
      let v_266 = v_265 + v_224;
      let v_267 = tile_1[(v_265 + 4)];
      let v_268 = tile_1[v_266];
      let v_269 = ((v_223 * 16) + 11) * 5;
      let v_270 = v_269 + v_224;
      let v_271 = tile_1[(v_269 + 4)];
      let v_272 = tile_1[v_270];
      let v_273 = ((v_223 * 16) + 12) * 5;
      let v_274 = v_273 + v_224;
      let v_275 = tile_1[(v_273 + 4)];
      let v_276 = tile_1[v_274];
      let v_277 = ((v_223 * 16) + 13) * 5;
      let v_278 = v_277 + v_224;
      let v_279 = tile_1[(v_277 + 4)];
      let v_280 = tile_1[v_278];
      let v_281 = ((v_223 * 16) + 14) * 5;
      let v_282 = v_281 + v_224;
      let v_283 = tile_1[(v_281 + 4)];
      let v_284 = tile_1[v_282];
      let v_285 = ((v_223 * 16) + 15) * 5;
      let v_286 = v_285 + v_224;
      let v_287 = tile_1[(v_285 + 4)];
      let v_288 = tile_1[v_286];
      let v_289 = max(max(max(max(max(max(max(max(max(max(max(max(max(max(max(v_227.x, v_231.x), v_235.x), v_239.x), v_243.x), v_247.x), v_251.x), v_255.x), v_259.x), v_263.x), v_267.x), v_271.x), v_275.x), v_279.x), v_283.x), v_287.x);
      let v_290 = v_227.x - v_289;
      let v_291 = select(exp2(v_290), 0.0f, v_290 < (-126.0f));
      let v_292 = v_231.x - v_289;
      let v_293 = select(exp2(v_292), 0.0f, v_292 < (-126.0f));
      let v_294 = v_235.x - v_289;
      let v_295 = select(exp2(v_294), 0.0f, v_294 < (-126.0f));
      let v_296 = v_239.x - v_289;
      let v_297 = select(exp2(v_296), 0.0f, v_296 < (-126.0f));
      let v_298 = v_243.x - v_289;
      let v_299 = select(exp2(v_298), 0.0f, v_298 < (-126.0f));
      let v_300 = v_247.x - v_289;
      let v_301 = select(exp2(v_300), 0.0f, v_300 < (-126.0f));
      let v_302 = v_251.x - v_289;
      let v_303 = select(exp2(v_302), 0.0f, v_302 < (-126.0f));
      let v_304 = v_255.x - v_289;
      let v_305 = select(exp2(v_304), 0.0f, v_304 < (-126.0f));
      let v_306 = v_259.x - v_289;
      let v_307 = select(exp2(v_306), 0.0f, v_306 < (-126.0f));
      let v_308 = v_263.x - v_289;
      let v_309 = select(exp2(v_308), 0.0f, v_308 < (-126.0f));
      let v_310 = v_267.x - v_289;
      let v_311 = select(exp2(v_310), 0.0f, v_310 < (-126.0f));
      let v_312 = v_271.x - v_289;
      let v_313 = select(exp2(v_312), 0.0f, v_312 < (-126.0f));
      let v_314 = v_275.x - v_289;
      let v_315 = select(exp2(v_314), 0.0f, v_314 < (-126.0f));
      let v_316 = v_279.x - v_289;
      let v_317 = select(exp2(v_316), 0.0f, v_316 < (-126.0f));
      let v_318 = v_283.x - v_289;
      let v_319 = select(exp2(v_318), 0.0f, v_318 < (-126.0f));
      let v_320 = v_287.x - v_289;
      let v_321 = select(exp2(v_320), 0.0f, v_320 < (-126.0f));
      let v_322 = (((((((((((((((v_227.y * v_291) + (v_231.y * v_293)) + (v_235.y * v_295)) + (v_239.y * v_297)) + (v_243.y * v_299)) + (v_247.y * v_301)) + (v_251.y * v_303)) + (v_255.y * v_305)) + (v_259.y * v_307)) + (v_263.y * v_309)) + (v_267.y * v_311)) + (v_271.y * v_313)) + (v_275.y * v_315)) + (v_279.y * v_317)) + (v_283.y * v_319)) + (v_287.y * v_321);
      let v_323 = (((((((((((((((v_228 * vec4<f32>(v_291)) + (v_232 * vec4<f32>(v_293))) + (v_236 * vec4<f32>(v_295))) + (v_240 * vec4<f32>(v_297))) + (v_244 * vec4<f32>(v_299))) + (v_248 * vec4<f32>(v_301))) + (v_252 * vec4<f32>(v_303))) + (v_256 * vec4<f32>(v_305))) + (v_260 * vec4<f32>(v_307))) + (v_264 * vec4<f32>(v_309))) + (v_268 * vec4<f32>(v_311))) + (v_272 * vec4<f32>(v_313))) + (v_276 * vec4<f32>(v_315))) + (v_280 * vec4<f32>(v_317))) + (v_284 * vec4<f32>(v_319))) + (v_288 * vec4<f32>(v_321));
      let v_324 = min(v_8 + v_223, v_7 - 1);
      let v_325 = v_324 >> 1u;
      let v_326 = i32(u32(v_324) % 2u);
      let v_327 = ((((((block_z * sizes.sequence_1) + v_325) * 2) + v_326) * v_2) + block_y) * 5;
      let v_328 = v_327 + v_224;
      partials_1[((v_328 * 4) >> 2u)] = v_323;
      if v_224 == 0 {
        let v_329 = vec4<f32>(v_289, v_322, v_289, v_322);
        partials_1[(((v_327 + 4) * 4) >> 2u)] = v_329;
      }
    }
  }
}
