// attend_streaming_975fb3a4cd
// For example, step 2 of program 1 in plan.json:
//   n0 = (((query.shape[1] * 2) + 2) - 1) // 2
//   n1 = ((total_sequence_length[0] + 64) - 1) // 64
//   n2 = max(512 // (n0 * query.shape[0]), 1)
//   n3 = ((n1 + n2) - 1) // n2
//   n4 = !(256 < total_sequence_length[0]) ? 1 : (((n1 + n3) - 1) // n3)
//   n5 = (n0 * n4) * query.shape[0]
//   runs if (!(1 < query.shape[1]) ? min(n0 == 1, n4 == 1) : 0) && (0 < n5)
//   sizes.blocks = n5
//   sizes.blocks_x = n0
//   sizes.blocks_y = n4
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.rows_1 = max(past_key.shape[2], total_sequence_length[0])
//   sizes.splits_1 = n4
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
  splits_1: i32,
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
var<workgroup> tile_1: array<vec4<f32>, 200>;

fn floor_divide(a: i32, b: i32) -> i32 {
  let q = a / b;
  return q - i32((q * b != a) & ((a < i32(0)) != (b < i32(0))));
}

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
  let v_3 = seqlens_k_1[block_z];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  if v_4 {
    if (v_3 + 1) < 1 {
      report(718749388, vec4<i32>(block_z, (v_3 + 1) - 1, 0, 0));
    }
    if (v_3 + 1) > sizes.total_1 {
      report(726533223, vec4<i32>(block_z, v_3 + 1, sizes.total_1, 0));
    }
    if select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1 {
      report(83011703, vec4<i32>(block_z, select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false), sizes.past_rows_1, 0));
    }
    if (min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)) {
      report(1354464180, vec4<i32>((v_3 + 1) - 1, block_z, sizes.table_rows_1, 0));
    }
  }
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
  r_2 = vec4<f32>(0.0f);
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  var r_4: vec4<f32>;
  r_4 = vec4<f32>(0.0f);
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
    let v_111 = bitcast<vec4<f32>>(vec4<u32>(v_92.x, v_92.y, v_92.z, v_92.w));
    let v_112 = tile_1[(v_21 + 2)];
    let v_113 = fma(v_112, v_111, v_108);
    let v_114 = tile_1[(v_21 + 6)];
    let v_115 = fma(v_114, v_111, v_110);
    let v_116 = (v_21 * 64) + v_20;
    let v_117 = vec4<f32>(((v_113.x + v_113.y) + v_113.z) + v_113.w, ((v_115.x + v_115.y) + v_115.z) + v_115.w, ((v_115.x + v_115.y) + v_115.z) + v_115.w, ((v_115.x + v_115.y) + v_115.z) + v_115.w);
    tile_1[(v_116 + 8)] = v_117;
    workgroupBarrier();
    let v_118 = i32(u32(thread) % 128u);
    if v_118 < 64 {
      let v_119 = (v_118 >> 6u) * 4;
      let v_120 = v_85 + i32(u32(v_118) % 64u);
      let v_121 = min(v_8 + v_119, v_7 - 1);
      let v_122 = v_121 >> 1u;
      let v_123 = i32(u32(v_121) % 2u);
      let v_124 = min(v_8 + (v_119 + 1), v_7 - 1);
      let v_125 = v_124 >> 1u;
      let v_126 = i32(u32(v_124) % 2u);
      let v_127 = min(v_8 + (v_119 + 2), v_7 - 1);
      let v_128 = v_127 >> 1u;
      let v_129 = i32(u32(v_127) % 2u);
      let v_130 = min(v_8 + (v_119 + 3), v_7 - 1);
      let v_131 = v_130 >> 1u;
      let v_132 = i32(u32(v_130) % 2u);
      let v_133 = tile_1[(v_118 + 8)] + tile_1[(v_118 + 72)];
      let v_134 = vec4<i32>(0, 0, 0, 0);
      let v_135 = vec4<i32>(min(((v_6 - v_5) + max(min(v_122, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_125, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_128, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_131, v_5 - 1), 0)) + 1, v_18));
      let v_136 = select(vec4<f32>(-2e+30f), v_133, (v_134 <= vec4<i32>(v_120)) & (vec4<i32>(v_120) < v_135));
      tile_1[(v_118 + 136)] = v_136;
    }
    workgroupBarrier();
    let v_137 = tile_1[(v_22 + 136)];
    let v_138 = tile_1[(v_22 + 152)];
    let v_139 = tile_1[(v_22 + 168)];
    let v_140 = tile_1[(v_22 + 184)];
    let v_141 = max(max(max(max(v_137, v_138), v_139), v_140), r_1);
    let v_142 = (r_1 - v_141) * vec4<f32>(1.0f);
    let v_143 = select(exp2(v_142), vec4<f32>(0.0f), v_142 < vec4<f32>(-126.0f));
    let v_144 = r_2 * v_143;
    let v_145 = (v_137 - v_141) * vec4<f32>(1.0f);
    let v_146 = select(exp2(v_145), vec4<f32>(0.0f), v_145 < vec4<f32>(-126.0f));
    let v_147 = (v_138 - v_141) * vec4<f32>(1.0f);
    let v_148 = select(exp2(v_147), vec4<f32>(0.0f), v_147 < vec4<f32>(-126.0f));
    let v_149 = (v_139 - v_141) * vec4<f32>(1.0f);
    let v_150 = select(exp2(v_149), vec4<f32>(0.0f), v_149 < vec4<f32>(-126.0f));
    let v_151 = (v_140 - v_141) * vec4<f32>(1.0f);
    let v_152 = select(exp2(v_151), vec4<f32>(0.0f), v_151 < vec4<f32>(-126.0f));
    r_1 = v_141;
    r_2 = (((v_144 + v_146) + v_148) + v_150) + v_152;
    r_3 = r_3 * vec4<f32>(v_143.x);
    r_4 = r_4 * vec4<f32>(v_143.y);
    let v_153 = bitcast<vec4<f32>>(vec4<u32>(v_99.x, v_99.y, v_99.z, v_99.w));
    r_3 = fma(v_153, vec4<f32>(v_146.x), r_3);
    r_4 = fma(v_153, vec4<f32>(v_146.y), r_4);
    let v_154 = bitcast<vec4<f32>>(vec4<u32>(v_101.x, v_101.y, v_101.z, v_101.w));
    r_3 = fma(v_154, vec4<f32>(v_148.x), r_3);
    r_4 = fma(v_154, vec4<f32>(v_148.y), r_4);
    let v_155 = bitcast<vec4<f32>>(vec4<u32>(v_103.x, v_103.y, v_103.z, v_103.w));
    r_3 = fma(v_155, vec4<f32>(v_150.x), r_3);
    r_4 = fma(v_155, vec4<f32>(v_150.y), r_4);
    let v_156 = bitcast<vec4<f32>>(vec4<u32>(v_105.x, v_105.y, v_105.z, v_105.w));
    r_3 = fma(v_156, vec4<f32>(v_152.x), r_3);
    r_4 = fma(v_156, vec4<f32>(v_152.y), r_4);
  }
  workgroupBarrier();
  if v_23 < 4 {
    let v_157 = v_22 * 5;
    let v_158 = v_157 + v_23;
    tile_1[v_158] = r_3;
    if v_23 == 0 {
      let v_159 = vec4<f32>(r_1.x, r_2.x, r_1.x, r_2.x);
      tile_1[(v_157 + 4)] = v_159;
    }
    let v_160 = (v_22 + 16) * 5;
    let v_161 = v_160 + v_23;
    tile_1[v_161] = r_4;
    if v_23 == 0 {
      let v_162 = vec4<f32>(r_1.y, r_2.y, r_1.y, r_2.y);
      tile_1[(v_160 + 4)] = v_162;
    }
  }
  workgroupBarrier();
  let v_163 = i32(u32(thread) % 128u);
  if v_163 < 8 {
    let v_164 = v_163 >> 2u;
    let v_165 = i32(u32(v_163) % 4u);
    if (v_8 + v_164) < v_7 {
      let v_166 = (v_164 * 16) * 5;
      let v_167 = v_166 + v_165;
      let v_168 = tile_1[(v_166 + 4)];
      let v_169 = tile_1[v_167];
      let v_170 = ((v_164 * 16) + 1) * 5;
      let v_171 = v_170 + v_165;
      let v_172 = tile_1[(v_170 + 4)];
      let v_173 = tile_1[v_171];
      let v_174 = ((v_164 * 16) + 2) * 5;
      let v_175 = v_174 + v_165;
      let v_176 = tile_1[(v_174 + 4)];
      let v_177 = tile_1[v_175];
      let v_178 = ((v_164 * 16) + 3) * 5;
      let v_179 = v_178 + v_165;
      let v_180 = tile_1[(v_178 + 4)];
      let v_181 = tile_1[v_179];
      let v_182 = ((v_164 * 16) + 4) * 5;
      let v_183 = v_182 + v_165;
      let v_184 = tile_1[(v_182 + 4)];
      let v_185 = tile_1[v_183];
      let v_186 = ((v_164 * 16) + 5) * 5;
      let v_187 = v_186 + v_165;
      let v_188 = tile_1[(v_186 + 4)];
      let v_189 = tile_1[v_187];
      let v_190 = ((v_164 * 16) + 6) * 5;
      let v_191 = v_190 + v_165;
      let v_192 = tile_1[(v_190 + 4)];
      let v_193 = tile_1[v_191];
      let v_194 = ((v_164 * 16) + 7) * 5;
      let v_195 = v_194 + v_165;
      let v_196 = tile_1[(v_194 + 4)];
      let v_197 = tile_1[v_195];
      let v_198 = ((v_164 * 16) + 8) * 5;
      let v_199 = v_198 + v_165;
      let v_200 = tile_1[(v_198 + 4)];
      let v_201 = tile_1[v_199];
      let v_202 = ((v_164 * 16) + 9) * 5;
      let v_203 = v_202 + v_165;
      let v_204 = tile_1[(v_202 + 4)];
      let v_205 = tile_1[v_203];
      let v_206 = ((v_164 * 16) + 10) * 5;
      let v_207 = v_206 + v_165;
      let v_208 = tile_1[(v_206 + 4)];
      let v_209 = tile_1[v_207];
      let v_210 = ((v_164 * 16) + 11) * 5;
      let v_211 = v_210 + v_165;
      let v_212 = tile_1[(v_210 + 4)];
      let v_213 = tile_1[v_211];
      let v_214 = ((v_164 * 16) + 12) * 5;
      let v_215 = v_214 + v_165;
      let v_216 = tile_1[(v_214 + 4)];
      let v_217 = tile_1[v_215];
      let v_218 = ((v_164 * 16) + 13) * 5;
      let v_219 = v_218 + v_165;
      let v_220 = tile_1[(v_218 + 4)];
      let v_221 = tile_1[v_219];
      let v_222 = ((v_164 * 16) + 14) * 5;
      let v_223 = v_222 + v_165;
      let v_224 = tile_1[(v_222 + 4)];
      let v_225 = tile_1[v_223];
      let v_226 = ((v_164 * 16) + 15) * 5;
      let v_227 = v_226 + v_165;
      let v_228 = tile_1[(v_226 + 4)];
      let v_229 = tile_1[v_227];
      let v_230 = max(max(max(max(max(max(max(max(max(max(max(max(max(max(max(v_168.x, v_172.x), v_176.x), v_180.x), v_184.x), v_188.x), v_192.x), v_196.x), v_200.x), v_204.x), v_208.x), v_212.x), v_216.x), v_220.x), v_224.x), v_228.x);
      let v_231 = v_168.x - v_230;
      let v_232 = select(exp2(v_231), 0.0f, v_231 < (-126.0f));
      let v_233 = v_172.x - v_230;
      let v_234 = select(exp2(v_233), 0.0f, v_233 < (-126.0f));
      let v_235 = v_176.x - v_230;
      let v_236 = select(exp2(v_235), 0.0f, v_235 < (-126.0f));
      let v_237 = v_180.x - v_230;
      let v_238 = select(exp2(v_237), 0.0f, v_237 < (-126.0f));
      let v_239 = v_184.x - v_230;
      let v_240 = select(exp2(v_239), 0.0f, v_239 < (-126.0f));
      let v_241 = v_188.x - v_230;
      let v_242 = select(exp2(v_241), 0.0f, v_241 < (-126.0f));
      let v_243 = v_192.x - v_230;
      let v_244 = select(exp2(v_243), 0.0f, v_243 < (-126.0f));
      let v_245 = v_196.x - v_230;
      let v_246 = select(exp2(v_245), 0.0f, v_245 < (-126.0f));
      let v_247 = v_200.x - v_230;
      let v_248 = select(exp2(v_247), 0.0f, v_247 < (-126.0f));
      let v_249 = v_204.x - v_230;
      let v_250 = select(exp2(v_249), 0.0f, v_249 < (-126.0f));
      let v_251 = v_208.x - v_230;
      let v_252 = select(exp2(v_251), 0.0f, v_251 < (-126.0f));
      let v_253 = v_212.x - v_230;
      let v_254 = select(exp2(v_253), 0.0f, v_253 < (-126.0f));
      let v_255 = v_216.x - v_230;
      let v_256 = select(exp2(v_255), 0.0f, v_255 < (-126.0f));
      let v_257 = v_220.x - v_230;
      let v_258 = select(exp2(v_257), 0.0f, v_257 < (-126.0f));
      let v_259 = v_224.x - v_230;
      let v_260 = select(exp2(v_259), 0.0f, v_259 < (-126.0f));
      let v_261 = v_228.x - v_230;
      let v_262 = select(exp2(v_261), 0.0f, v_261 < (-126.0f));
      let v_263 = (((((((((((((((v_168.y * v_232) + (v_172.y * v_234)) + (v_176.y * v_236)) + (v_180.y * v_238)) + (v_184.y * v_240)) + (v_188.y * v_242)) + (v_192.y * v_244)) + (v_196.y * v_246)) + (v_200.y * v_248)) + (v_204.y * v_250)) + (v_208.y * v_252)) + (v_212.y * v_254)) + (v_216.y * v_256)) + (v_220.y * v_258)) + (v_224.y * v_260)) + (v_228.y * v_262);
      let v_264 = (((((((((((((((v_169 * vec4<f32>(v_232)) + (v_173 * vec4<f32>(v_234))) + (v_177 * vec4<f32>(v_236))) + (v_181 * vec4<f32>(v_238))) + (v_185 * vec4<f32>(v_240))) + (v_189 * vec4<f32>(v_242))) + (v_193 * vec4<f32>(v_244))) + (v_197 * vec4<f32>(v_246))) + (v_201 * vec4<f32>(v_248))) + (v_205 * vec4<f32>(v_250))) + (v_209 * vec4<f32>(v_252))) + (v_213 * vec4<f32>(v_254))) + (v_217 * vec4<f32>(v_256))) + (v_221 * vec4<f32>(v_258))) + (v_225 * vec4<f32>(v_260))) + (v_229 * vec4<f32>(v_262));
      let v_265 = min(v_8 + v_164, v_7 - 1);
      let v_266 = v_265 >> 1u;
      let v_267 = i32(u32(v_265) % 2u);
      let v_268 = 1.0f / max(0.5f, v_263);
      let v_269 = (((block_z * sizes.sequence_1) + v_266) * 2) + v_267;
      let v_270 = select(vec4<f32>(0.0f), v_264 * vec4<f32>(v_268), v_266 < v_5);
      let v_271 = bitcast<vec4<u32>>(v_270);
      let v_272 = (v_269 * 16) + (v_165 * 4);
      let v_273 = vec4<u32>(v_271.x, v_271.y, v_271.z, v_271.w);
      output_1[(v_272 >> 2u)] = v_273;
    }
  }
}
