// Tensors, with the names that onnxruntime-web gives them.

/** @import * as api from "./index.js" */
import { fail } from "./errors.js";

/** @type {Record<string, any>} */
export const ARRAYS = {
  __proto__: null,
  float32: Float32Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  bfloat16: Uint16Array,
  float8_e4m3fn: Uint8Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

export function byteCount(type, dims, what) {
  let bytes = ARRAYS[type]?.BYTES_PER_ELEMENT ?? fail(`${what} has the unknown type ${type}.`);
  if (!Array.isArray(dims) || !dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    fail(`${what} has the dims [${dims}], which must be an array of whole numbers from 0.`);
  }
  for (const size of dims) bytes *= size;
  return bytes;
}

export function checkData({ type, dims, data }, what) {
  const needed = byteCount(type, dims, what) / ARRAYS[type].BYTES_PER_ELEMENT;
  const kind = data?.[Symbol.toStringTag]; // instanceof fails on an array from another frame
  if (kind !== ARRAYS[type].name && !(type === "float16" && kind === "Uint16Array")) {
    fail(`${what} is ${type}, so its data must be a ${ARRAYS[type].name}.`);
  }
  if (data.length !== needed) {
    fail(`${what} has ${data.length} elements, but its dims [${dims}] need ${needed}.`);
  }
}

function typedArray(type, list) {
  const Typed = ARRAYS[type] ?? fail(`The tensor has the unknown type ${type}.`);
  if (type.includes("float")) {
    if (Typed.name.startsWith("Float") || !list.length) return Typed.from(list);
    fail(`This platform has no array of ${type}. Pass its bits as a ${Typed.name}.`);
  }
  const bad = (value) => fail(`The tensor holds ${value}, which is no ${type}.`);
  const whole = (value) => (Number.isInteger(Number(value)) ? BigInt(value) : bad(value));
  const array = Typed.from(list, Typed.BYTES_PER_ELEMENT === 8 ? whole : Number);
  list.forEach((value, i) => value == array[i] || bad(value));
  return array;
}

const ON_GPU = Symbol();

export class Tensor {
  /** @type {api.Tensor["location"]} */
  location = "cpu";
  #content;
  /** @type {Partial<api.GpuBufferOptions>} */
  #hooks = {};

  /** @param {api.DataType} type @param {any} data @param {readonly number[]} [dims] */
  constructor(type, data, dims = [data?.length]) {
    this.#content = Array.isArray(data) ? typedArray(type, data) : data;
    if (data === ON_GPU) byteCount(type, dims, "The tensor");
    else checkData({ type, dims, data: this.#content }, "The tensor");
    this.type = type;
    this.dims = Object.freeze([...dims]);
  }

  /** @param {GPUBuffer} buffer @param {api.GpuBufferOptions} options */
  static fromGpuBuffer(buffer, options) {
    const tensor = new Tensor(options?.dataType, ON_GPU, options?.dims);
    [tensor.location, tensor.#content, tensor.#hooks] = ["gpu-buffer", buffer, options];
    return tensor;
  }

  #contentAt(location) {
    if (this.location === location) return this.#content;
    if (this.location === "none") fail("The tensor was disposed.");
    fail(`The tensor is ${location === "cpu" ? "on the GPU: use getData()" : "not on the GPU"}.`);
  }

  /** @returns {api.Data} */
  get data() {
    return this.#contentAt("cpu");
  }

  /** @returns {GPUBuffer} */
  get gpuBuffer() {
    return this.#contentAt("gpu-buffer");
  }

  async getData() {
    if (this.location !== "gpu-buffer") return this.data;
    return this.#hooks.download?.() ?? fail("The tensor was made with no `download` function.");
  }

  dispose() {
    this.#hooks.dispose?.();
    [this.location, this.#content, this.#hooks] = ["none", null, {}];
  }
}
