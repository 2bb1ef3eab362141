// attend_streaming_861a75affa
// For example, step 6 of program 1 in plan.json:
//   n0 = !(1 < query.shape[1])
//   n1 = (((query.shape[1] * 2) + 2) - 1) // 2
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
//   binding 7 = workspace[0], of (n0 ? ((((query.shape[0] * query.shape[1]) * n6) * 40) * 4) : 0) bytes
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
var<workgroup> tile_1: array<vec4<f32>, 200>;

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
  let v_8 = (((v_7 - 1) >> 1u) - block_x) * 2;
  let v_9 = min(v_8, v_7 - 1);
  let v_10 = v_9 >> 1u;
  let v_11 = i32(u32(v_9) % 2u);
  let v_12 = min(v_8 + 1, v_7 - 1);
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
  if v_24 < 8 {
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
  r_2 = vec4<f32>(0.0f);
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  var r_4: vec4<f32>;
  r_4 = vec4<f32>(0.0f);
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
    let v_76 = bitcast<vec4<f32>>(vec4<u32>(v_57.x, v_57.y, v_57.z, v_57.w));
    let v_77 = tile_1[(v_21 + 2)];
    let v_78 = fma(v_77, v_76, v_73);
    let v_79 = tile_1[(v_21 + 6)];
    let v_80 = fma(v_79, v_76, v_75);
    let v_81 = (v_21 * 64) + v_20;
    let v_82 = vec4<f32>(((v_78.x + v_78.y) + v_78.z) + v_78.w, ((v_80.x + v_80.y) + v_80.z) + v_80.w, ((v_80.x + v_80.y) + v_80.z) + v_80.w, ((v_80.x + v_80.y) + v_80.z) + v_80.w);
    tile_1[(v_81 + 8)] = v_82;
    workgroupBarrier();
    let v_83 = i32(u32(thread) % 128u);
    if v_83 < 64 {
      let v_84 = (v_83 >> 6u) * 4;
      let v_85 = v_50 + i32(u32(v_83) % 64u);
      let v_86 = min(v_8 + v_84, v_7 - 1);
      let v_87 = v_86 >> 1u;
      let v_88 = i32(u32(v_86) % 2u);
      let v_89 = min(v_8 + (v_84 + 1), v_7 - 1);
      let v_90 = v_89 >> 1u;
      let v_91 = i32(u32(v_89) % 2u);
      let v_92 = min(v_8 + (v_84 + 2), v_7 - 1);
      let v_93 = v_92 >> 1u;
      let v_94 = i32(u32(v_92) % 2u);
      let v_95 = min(v_8 + (v_84 + 3), v_7 - 1);
      let v_96 = v_95 >> 1u;
      let v_97 = i32(u32(v_95) % 2u);
      let v_98 = tile_1[(v_83 + 8)] + tile_1[(v_83 + 72)];
      let v_99 = vec4<i32>(0, 0, 0, 0);
      let v_100 = vec4<i32>(min(((v_6 - v_5) + max(min(v_87, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_90, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_93, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_96, v_5 - 1), 0)) + 1, v_18));
      let v_101 = select(vec4<f32>(-2e+30f), v_98, (v_99 <= vec4<i32>(v_85)) & (vec4<i32>(v_85) < v_100));
      tile_1[(v_83 + 136)] = v_101;
    }
    workgroupBarrier();
    let v_102 = tile_1[(v_22 + 136)];
    let v_103 = tile_1[(v_22 + 152)];
    let v_104 = tile_1[(v_22 + 168)];
    let v_105 = tile_1[(v_22 + 184)];
    let v_106 = max(max(max(max(v_102, v_103), v_104), v_105), r_1);
    let v_107 = (r_1 - v_106) * vec4<f32>(1.0f);
    let v_108 = select(exp2(v_107), vec4<f32>(0.0f), v_107 < vec4<f32>(-126.0f));
    let v_109 = r_2 * v_108;
    let v_110 = (v_102 - v_106) * vec4<f32>(1.0f);
    let v_111 = select(exp2(v_110), vec4<f32>(0.0f), v_110 < vec4<f32>(-126.0f));
    let v_112 = (v_103 - v_106) * vec4<f32>(1.0f);
    let v_113 = select(exp2(v_112), vec4<f32>(0.0f), v_112 < vec4<f32>(-126.0f));
    let v_114 = (v_104 - v_106) * vec4<f32>(1.0f);
    let v_115 = select(exp2(v_114), vec4<f32>(0.0f), v_114 < vec4<f32>(-126.0f));
    let v_116 = (v_105 - v_106) * vec4<f32>(1.0f);
    let v_117 = select(exp2(v_116), vec4<f32>(0.0f), v_116 < vec4<f32>(-126.0f));
    r_1 = v_106;
    r_2 = (((v_109 + v_111) + v_113) + v_115) + v_117;
    r_3 = r_3 * vec4<f32>(v_108.x);
    r_4 = r_4 * vec4<f32>(v_108.y);
    let v_118 = bitcast<vec4<f32>>(vec4<u32>(v_64.x, v_64.y, v_64.z, v_64.w));
    r_3 = fma(v_118, vec4<f32>(v_111.x), r_3);
    r_4 = fma(v_118, vec4<f32>(v_111.y), r_4);
    let v_119 = bitcast<vec4<f32>>(vec4<u32>(v_66.x, v_66.y, v_66.z, v_66.w));
    r_3 = fma(v_119, vec4<f32>(v_113.x), r_3);
    r_4 = fma(v_119, vec4<f32>(v_113.y), r_4);
    let v_120 = bitcast<vec4<f32>>(vec4<u32>(v_68.x, v_68.y, v_68.z, v_68.w));
    r_3 = fma(v_120, vec4<f32>(v_115.x), r_3);
    r_4 = fma(v_120, vec4<f32>(v_115.y), r_4);
    let v_121 = bitcast<vec4<f32>>(vec4<u32>(v_70.x, v_70.y, v_70.z, v_70.w));
    r_3 = fma(v_121, vec4<f32>(v_117.x), r_3);
    r_4 = fma(v_121, vec4<f32>(v_117.y), r_4);
  }
  workgroupBarrier();
  if v_23 < 4 {
    let v_122 = v_22 * 5;
    let v_123 = v_122 + v_23;
    tile_1[v_123] = r_3;
    if v_23 == 0 {
      let v_124 = vec4<f32>(r_1.x, r_2.x, r_1.x, r_2.x);
      tile_1[(v_122 + 4)] = v_124;
    }
    let v_125 = (v_22 + 16) * 5;
    let v_126 = v_125 + v_23;
    tile_1[v_126] = r_4;
    if v_23 == 0 {
      let v_127 = vec4<f32>(r_1.y, r_2.y, r_1.y, r_2.y);
      tile_1[(v_125 + 4)] = v_127;
    }
  }
  workgroupBarrier();
  let v_128 = i32(u32(thread) % 128u);
  if v_128 < 8 {
    let v_129 = v_128 >> 2u;
    let v_130 = i32(u32(v_128) % 4u);
    if (v_8 + v_129) < v_7 {
      let v_131 = (v_129 * 16) * 5;
      let v_132 = v_131 + v_130;
      let v_133 = tile_1[(v_131 + 4)];
      let v_134 = tile_1[v_132];
      let v_135 = ((v_129 * 16) + 1) * 5;
      let v_136 = v_135 + v_130;
      let v_137 = tile_1[(v_135 + 4)];
      let v_138 = tile_1[v_136];
      let v_139 = ((v_129 * 16) + 2) * 5;
      let v_140 = v_139 + v_130;
      let v_141 = tile_1[(v_139 + 4)];
      let v_142 = tile_1[v_140];
      let v_143 = ((v_129 * 16) + 3) * 5;
      let v_144 = v_143 + v_130;
      let v_145 = tile_1[(v_143 + 4)];
      let v_146 = tile_1[v_144];
      let v_147 = ((v_129 * 16) + 4) * 5;
      let v_148 = v_147 + v_130;
      let v_149 = tile_1[(v_147 + 4)];
      let v_150 = tile_1[v_148];
      let v_151 = ((v_129 * 16) + 5) * 5;
      let v_152 = v_151 + v_130;
      let v_153 = tile_1[(v_151 + 4)];
      let v_154 = tile_1[v_152];
      let v_155 = ((v_129 * 16) + 6) * 5;
      let v_156 = v_155 + v_130;
      let v_157 = tile_1[(v_155 + 4)];
      let v_158 = tile_1[v_156];
      let v_159 = ((v_129 * 16) + 7) * 5;
      let v_160 = v_159 + v_130;
      let v_161 = tile_1[(v_159 + 4)];
      let v_162 = tile_1[v_160];
      let v_163 = ((v_129 * 16) + 8) * 5;
      let v_164 = v_163 + v_130;
      let v_165 = tile_1[(v_163 + 4)];
      let v_166 = tile_1[v_164];
      let v_167 = ((v_129 * 16) + 9) * 5;
      let v_168 = v_167 + v_130;
      let v_169 = tile_1[(v_167 + 4)];
      let v_170 = tile_1[v_168];
      let v_171 = ((v_129 * 16) + 10) * 5;
      let v_172 = v_171 + v_130;
      let v_173 = tile_1[(v_171 + 4)];
      let v_174 = tile_1[v_172];
      let v_175 = ((v_129 * 16) + 11) * 5;
      let v_176 = v_175 + v_130;
      let v_177 = tile_1[(v_175 + 4)];
      let v_178 = tile_1[v_176];
      let v_179 = ((v_129 * 16) + 12) * 5;
      let v_180 = v_179 + v_130;
      let v_181 = tile_1[(v_179 + 4)];
      let v_182 = tile_1[v_180];
      let v_183 = ((v_129 * 16) + 13) * 5;
      let v_184 = v_183 + v_130;
      let v_185 = tile_1[(v_183 + 4)];
      let v_186 = tile_1[v_184];
      let v_187 = ((v_129 * 16) + 14) * 5;
      let v_188 = v_187 + v_130;
      let v_189 = tile_1[(v_187 + 4)];
      let v_190 = tile_1[v_188];
      let v_191 = ((v_129 * 16) + 15) * 5;
      let v_192 = v_191 + v_130;
      let v_193 = tile_1[(v_191 + 4)];
      let v_194 = tile_1[v_192];
      let v_195 = max(max(max(max(max(max(max(max(max(max(max(max(max(max(max(v_133.x, v_137.x), v_141.x), v_145.x), v_149.x), v_153.x), v_157.x), v_161.x), v_165.x), v_169.x), v_173.x), v_177.x), v_181.x), v_185.x), v_189.x), v_193.x);
      let v_196 = v_133.x - v_195;
      let v_197 = select(exp2(v_196), 0.0f, v_196 < (-126.0f));
      let v_198 = v_137.x - v_195;
      let v_199 = select(exp2(v_198), 0.0f, v_198 < (-126.0f));
      let v_200 = v_141.x - v_195;
      let v_201 = select(exp2(v_200), 0.0f, v_200 < (-126.0f));
      let v_202 = v_145.x - v_195;
      let v_203 = select(exp2(v_202), 0.0f, v_202 < (-126.0f));
      let v_204 = v_149.x - v_195;
      let v_205 = select(exp2(v_204), 0.0f, v_204 < (-126.0f));
      let v_206 = v_153.x - v_195;
      let v_207 = select(exp2(v_206), 0.0f, v_206 < (-126.0f));
      let v_208 = v_157.x - v_195;
      let v_209 = select(exp2(v_208), 0.0f, v_208 < (-126.0f));
      let v_210 = v_161.x - v_195;
      let v_211 = select(exp2(v_210), 0.0f, v_210 < (-126.0f));
      let v_212 = v_165.x - v_195;
      let v_213 = select(exp2(v_212), 0.0f, v_212 < (-126.0f));
      let v_214 = v_169.x - v_195;
      let v_215 = select(exp2(v_214), 0.0f, v_214 < (-126.0f));
      let v_216 = v_173.x - v_195;
      let v_217 = select(exp2(v_216), 0.0f, v_216 < (-126.0f));
      let v_218 = v_177.x - v_195;
      let v_219 = select(exp2(v_218), 0.0f, v_218 < (-126.0f));
      let v_220 = v_181.x - v_195;
      let v_221 = select(exp2(v_220), 0.0f, v_220 < (-126.0f));
      let v_222 = v_185.x - v_195;
      let v_223 = select(exp2(v_222), 0.0f, v_222 < (-126.0f));
      let v_224 = v_189.x - v_195;
      let v_225 = select(exp2(v_224), 0.0f, v_224 < (-126.0f));
      let v_226 = v_193.x - v_195;
      let v_227 = select(exp2(v_226), 0.0f, v_226 < (-126.0f));
      let v_228 = (((((((((((((((v_133.y * v_197) + (v_137.y * v_199)) + (v_141.y * v_201)) + (v_145.y * v_203)) + (v_149.y * v_205)) + (v_153.y * v_207)) + (v_157.y * v_209)) + (v_161.y * v_211)) + (v_165.y * v_213)) + (v_169.y * v_215)) + (v_173.y * v_217)) + (v_177.y * v_219)) + (v_181.y * v_221)) + (v_185.y * v_223)) + (v_189.y * v_225)) + (v_193.y * v_227);
      let v_229 = (((((((((((((((v_134 * vec4<f32>(v_197)) + (v_138 * vec4<f32>(v_199))) + (v_142 * vec4<f32>(v_201))) + (v_146 * vec4<f32>(v_203))) + (v_150 * vec4<f32>(v_205))) + (v_154 * vec4<f32>(v_207))) + (v_158 * vec4<f32>(v_209))) + (v_162 * vec4<f32>(v_211))) + (v_166 * vec4<f32>(v_213))) + (v_170 * vec4<f32>(v_215))) + (v_174 * vec4<f32>(v_217))) + (v_178 * vec4<f32>(v_219))) + (v_182 * vec4<f32>(v_221))) + (v_186 * vec4<f32>(v_223))) + (v_190 * vec4<f32>(v_225))) + (v_194 * vec4<f32>(v_227));
      let v_230 = min(v_8 + v_129, v_7 - 1);
      let v_231 = v_230 >> 1u;
      let v_232 = i32(u32(v_230) % 2u);
      let v_233 = ((((((block_z * sizes.sequence_1) + v_231) * 2) + v_232) * v_2) + block_y) * 5;
      let v_234 = v_233 + v_130;
      partials_1[((v_234 * 4) >> 2u)] = v_229;
      if v_130 == 0 {
        let v_235 = vec4<f32>(v_195, v_228, v_195, v_228);
        partials_1[(((v_233 + 4) * 4) >> 2u)] = v_235;
      }
    }
  }
}
