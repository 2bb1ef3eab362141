// Runs a WebGPU artifact of gqa_compiler. index.d.ts documents the API.

// Errors and their messages.

class GqaError extends Error {
  name = "GqaError";
}

/** @returns {never} */
function fail(message, cause) {
  throw new GqaError(message, cause && { cause });
}

const quoted = (name) => JSON.stringify(name);
const filled = (message, values) => message.replaceAll("{}", () => values.shift() ?? "{}");

// Tensors, with the names that onnxruntime-web gives them.

/** @type {Record<string, any>} */
const ARRAYS = {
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

function byteCount(type, dims, what) {
  let bytes = ARRAYS[type]?.BYTES_PER_ELEMENT ?? fail(`${what} has the unknown type ${type}.`);
  if (!Array.isArray(dims) || !dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    fail(`${what} has the dims [${dims}], which must be an array of whole numbers from 0.`);
  }
  for (const size of dims) bytes *= size;
  return bytes;
}

function checkData({ type, dims, data }, what) {
  const needed = byteCount(type, dims, what) / ARRAYS[type].BYTES_PER_ELEMENT;
  const kind = data?.[Symbol.toStringTag]; // instanceof fails on an array from another frame
  if (kind !== ARRAYS[type].name && !(type === "float16" && kind === "Uint16Array")) {
    fail(`${what} is ${type}, so its data must be a ${ARRAYS[type].name}.`);
  }
  if (data.length !== needed) {
    fail(`${what} has ${data.length} elements, but its dims [${dims}] need ${needed}.`);
  }
}

function checkNarrowEnough({ type, data }, what) {
  if (data.BYTES_PER_ELEMENT !== 8) return;
  const words = new Int32Array(data.buffer, data.byteOffset, 2 * data.length);
  for (let i = 0; i < words.length; i += 2) {
    if (words[i + 1] !== words[i] >> 31 || (type === "uint64" && words[i] < 0)) {
      fail(`${what} holds ${data[i / 2]}, outside the 32 bits of WebGPU's integers.`);
    }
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

class Tensor {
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

// Reads the files of an artifact, and checks them against its manifest.

const FORMAT_VERSION = 1;

/** @returns {(name: string, signal?: AbortSignal) => any} */
function fileSource(folder) {
  if (typeof folder === "function") return (name) => folder(name);
  // An import of Node's modules would stop a bundler.
  const node = (name) => /** @type {any} */ (globalThis).process?.getBuiltinModule?.(name);
  const page = globalThis.document?.baseURI ?? globalThis.location?.href;
  const isPath = typeof folder === "string" && !page && !/^\w+:\/\//.test(folder);
  return async (name, signal) => {
    const base = isPath
      ? node("url").pathToFileURL(folder)
      : new URL(folder ?? import.meta.url, page);
    if (folder != null) base.pathname = base.pathname.replace(/\/?$/, "/");
    const url = new URL(encodeURIComponent(name), base);
    // Revalidated, or files of an earlier build would mix with this one's.
    if (url.protocol !== "file:" || !node("fs")) return fetch(url, { cache: "no-cache", signal });
    return (await node("fs").promises.open(url)).createReadStream({ highWaterMark: 1 << 20 });
  };
}

class Files {
  /** @type {any} */
  manifest;
  #source;

  constructor(folder) {
    this.#source = fileSource(folder);
    this.place =
      typeof folder === "function" ? "the given source" : (folder ?? "this module's folder");
  }

  async *#chunks(name, signal) {
    let reader;
    try {
      const content = (await this.#source(name, signal)) ?? fail("there is no such file");
      const response = content instanceof Response ? content : new Response(content);
      reader = response.body?.getReader();
      if (!response.ok) fail(`the server answered ${response.status}`);
      let start = "";
      for (let part; reader && !(part = await reader.read()).done;) {
        signal?.throwIfAborted();
        start ||= new TextDecoder().decode(part.value.subarray(0, 64));
        if (/^\s*<(!doctype|html)/i.test(start)) fail("the server sent an HTML page in its place");
        if (start.startsWith("version https://git-lfs")) fail("it is a Git LFS pointer");
        yield part.value;
      }
    } catch (/** @type {any} */ error) {
      signal?.throwIfAborted();
      fail(`Cannot read ${name} from ${this.place}: ${error.message}.`, error);
    } finally {
      reader?.cancel().catch(() => {}); // a stream that has failed rejects again
    }
  }

  async #whole(chunks) {
    const parts = [];
    for await (const chunk of chunks) parts.push(chunk);
    return new Blob(parts);
  }

  async readManifest(signal) {
    const text = await (await this.#whole(this.#chunks("manifest.json", signal))).text();
    try {
      this.manifest = JSON.parse(text);
    } catch (error) {
      fail(`The manifest.json in ${this.place} is damaged: it is not JSON.`, error);
    }
    const { producer, format_version: version, target } = this.manifest ?? {};
    if (producer !== "gqa_compiler") fail(`${this.place} is not a compiled artifact.`);
    if (version !== FORMAT_VERSION) {
      fail(`The artifact has format version ${version}. Use the index.js that came with it.`);
    }
    if (target !== "webgpu") {
      fail(`The artifact is for the target ${quoted(target)}. Compile with --target webgpu.`);
    }
  }

  /** Checked against the manifest's size. */
  async *chunks(name, signal) {
    const { size } = this.manifest.files[name];
    let count = 0;
    for await (const chunk of this.#chunks(name, signal)) {
      if ((count += chunk.length) > size) this.#damaged(name, `it has more than ${size} bytes`);
      yield chunk;
    }
    if (count < size) this.#damaged(name, `it has ${count} bytes, not ${size}`);
  }

  /** Checked against the manifest's checksum. */
  async text(name, signal) {
    const content = await this.#whole(this.chunks(name, signal));
    const digest = await crypto.subtle.digest("SHA-256", await content.arrayBuffer());
    const hex = Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0"));
    if (hex.join("") !== this.manifest.files[name].sha256) {
      this.#damaged(name, "its checksum differs from the manifest's");
    }
    return content.text();
  }

  #damaged(name, how) {
    const causes =
      "Was it cut short, minified, given other line endings or taken from another build?";
    fail(`${name} in ${this.place} is damaged: ${how}. ${causes}`);
  }
}

// The device, and memory on it.

const WANTED_FEATURES = /** @type {const} */ (["shader-f16"]);
const MOST_BYTES = 2 ** 31 - 256; // kernels count in 32 bits
const UPLOAD_BYTES = 8 << 20;

// Node has no GPUBufferUsage unless the caller installs it.
const [MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE] = [0x1, 0x4, 0x8, 0x40, 0x80];
const TENSOR_USAGE = STORAGE | COPY_SRC | COPY_DST;

const roundUp = (size, unit) => Math.ceil(size / unit) * unit;

// Dawn's binding for Node crashes if a GPU object is collected before its device.
const origins = new WeakMap();

/** @param {api.DeviceOptions} [options] */
async function requestDevice(options) {
  const { gpu = globalThis.navigator?.gpu, powerPreference = "high-performance" } = options ?? {};
  if (!gpu) {
    fail(
      "WebGPU is not available. A browser must support it and load the page from https or " +
        "localhost. In Node, pass the option `gpu`.",
    );
  }
  const adapter = await gpu.requestAdapter({ powerPreference });
  if (!adapter) fail("WebGPU found no adapter. The GPU or its driver may be unsupported.");
  /** @type {Record<string, number>} */
  const requiredLimits = {};
  for (const name in adapter.limits) {
    if (/^max(Buffer|Compute|StorageBuffer)/.test(name))
      requiredLimits[name] = adapter.limits[name];
  }
  const requiredFeatures = WANTED_FEATURES.filter((name) => adapter.features.has(name));
  const device = await adapter
    .requestDevice({ requiredLimits, requiredFeatures })
    .catch((error) => fail(`WebGPU gave no device: ${error.message}`, error));
  origins.set(device, gpu);
  return device;
}

/** A device, and the buffers that one session has on it. */
class Gpu {
  /** @type {GPUDeviceLostInfo | undefined} */
  lost;
  #buffers = new Set();

  /** @param {GPUDevice} device */
  constructor(device) {
    this.device = device;
    this.queue = device.queue;
    const { maxStorageBufferBindingSize, maxBufferSize } = device.limits;
    const most = Math.min(maxStorageBufferBindingSize, maxBufferSize, MOST_BYTES);
    this.mostBytes = most - (most % 16);
    device.lost.then((info) => (this.lost = info));
  }

  checkAlive() {
    if (!this.lost) return;
    fail(
      `The WebGPU device was lost (${this.lost.message || this.lost.reason}). Create a new session.`,
    );
  }

  checkSize(bytes, what) {
    if (bytes <= this.mostBytes) return;
    const limit = `${this.mostBytes} (maxStorageBufferBindingSize)`;
    fail(`${what} takes ${bytes} bytes, above this device's limit of ${limit}.`);
  }

  /** Zeroed. A binding holds at least one vector. */
  allocate(bytes, what, usage = TENSOR_USAGE, spare = 0) {
    this.checkSize(bytes, what);
    const size = Math.min(roundUp(Math.max(bytes + spare, 1), 16), this.mostBytes);
    const buffer = this.device.createBuffer({ size, usage });
    this.#buffers.add(buffer);
    return buffer;
  }

  free(buffer) {
    if (this.#buffers.delete(buffer)) buffer.destroy();
  }

  freeAll() {
    for (const buffer of this.#buffers) this.free(buffer);
  }

  write(buffer, { buffer: memory, byteOffset, byteLength }, offset = 0) {
    const whole = byteLength - (byteLength % 4);
    if (whole) this.queue.writeBuffer(buffer, offset, memory, byteOffset, whole);
    if (whole === byteLength) return;
    const last = new Uint8Array(4);
    last.set(new Uint8Array(memory, byteOffset + whole, byteLength - whole));
    this.queue.writeBuffer(buffer, offset + whole, last);
  }

  /** Runs `action` now. `report` gets a promise of the device's objection, or of null. */
  watch(action, report) {
    const { device } = this;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    try {
      return action();
    } finally {
      const scopes = Promise.all([device.popErrorScope(), device.popErrorScope()]);
      const explained = ([memory, invalid]) =>
        (memory && new GqaError(`The GPU is out of memory: ${memory.message}`)) ??
        (invalid && new GqaError(`WebGPU refused the call: ${invalid.message}`));
      report(scopes.then(explained, (cause) => new GqaError("WebGPU has shut down.", { cause })));
    }
  }

  async checked(action) {
    let objection;
    const result = this.watch(action, (promise) => (objection = promise));
    const [{ reason }, { value }] = /** @type {any} */ (
      await Promise.allSettled([result, objection])
    );
    this.checkAlive();
    if (value ?? reason) throw value ?? reason;
    return result;
  }

  async uploadWeights(ranges, chunks, total, onProgress) {
    const buffers = await this.checked(() =>
      ranges.map(([, size]) => this.allocate(size, "A weight")),
    );
    // Chunks end anywhere, but a write must start on a word.
    const block = new Uint8Array(Math.min(UPLOAD_BYTES, total));
    let [start, loaded] = [0, 0];
    const writeBlock = () =>
      ranges.forEach(([offset, size], i) => {
        const [from, to] = [Math.max(offset, start), Math.min(offset + size, loaded)];
        if (from < to)
          this.write(buffers[i], block.subarray(from - start, to - start), from - offset);
      });
    onProgress?.({ loaded, total });
    for await (let chunk of chunks) {
      while (chunk.length) {
        const part = chunk.subarray(0, start + block.length - loaded);
        block.set(part, loaded - start);
        [loaded, chunk] = [loaded + part.length, chunk.subarray(part.length)];
        if (loaded < Math.min(start + block.length, total)) continue;
        // Waiting lets the browser drop its copy of the block.
        await this.checked(() => (writeBlock(), this.queue.onSubmittedWorkDone()));
        start = loaded;
      }
      onProgress?.({ loaded, total });
    }
    return buffers;
  }
}

/** At most one idle buffer for each role. They grow by more than is needed. */
class Pool {
  #idle = new Map();
  #generation = 0;
  #gpu;
  #usage;

  constructor(gpu, usage) {
    [this.#gpu, this.#usage] = [gpu, usage];
  }

  /** The buffer stays in the pool. */
  lend(role, bytes, what) {
    const held = this.#idle.get(role);
    if (held?.size >= bytes) return held.buffer;
    const buffer = this.#gpu.allocate(bytes, what, this.#usage, held ? bytes / 4 : 0);
    this.#gpu.free(held?.buffer);
    this.#idle.set(role, { buffer, size: buffer.size });
    return buffer;
  }

  /** Keeps the role's buffer from others, until the returned function is called. */
  reserve(role) {
    const [held, generation] = [this.#idle.get(role), this.#generation];
    this.#idle.delete(role);
    return () => {
      if (generation !== this.#generation || this.#idle.has(role)) this.#gpu.free(held.buffer);
      else this.#idle.set(role, held);
    };
  }

  /** Reserved buffers are freed when they come back. */
  clear() {
    this.#generation++;
    for (const { buffer } of this.#idle.values()) this.#gpu.free(buffer);
    this.#idle.clear();
  }
}

// Evaluates and encodes one program of the plan.

const COMPUTE_STAGE = 0x4;
const GROUPS_PER_STEP = 32; // so that calls can alternate between sequences or layers

class Dispatcher {
  #gpu;
  #files;
  #shaders;
  #program;
  #computed;
  #sizes;
  #uniforms;
  #pipelines = [];
  #groups = [];
  #running = [];
  #isStale = false; // the sizes have changed since they were written

  constructor(gpu, files, shaders, program) {
    [this.#gpu, this.#files, this.#shaders, this.#program] = [gpu, files, shaders, program];
    const fixed = { limit: (name) => gpu.device.limits[name] };
    this.values = Float64Array.from(program.values, (/** @type {any} */ entry) =>
      Array.isArray(entry) ? fixed[entry[0]]?.(entry[1]) : entry,
    );
    this.#computed = program.values.flatMap((entry, index) => {
      if (!Array.isArray(entry) || Object.hasOwn(fixed, entry[0])) return [];
      const [operator, i = 0, j = 0, k = 0] = entry;
      return { index, operator, i, j, k };
    });
    this.#sizes = new Int32Array(program.uniforms.reduce((sum, { size }) => sum + size / 4, 4));
    this.#uniforms = gpu.allocate(this.#sizes.byteLength, "The sizes", UNIFORM | COPY_DST);
  }

  /** Computes the values and makes the checks. Returns the shaders that are still to compile. */
  measure(inputs, inplace, lastToken) {
    const { values } = this;
    for (const { index, operator, i, j, k } of this.#computed) {
      const a = values[i];
      const b = values[j];
      let value;
      // prettier-ignore
      switch (operator) {
        case "?": value = a ? b : values[k]; break;
        case "==": value = +(a === b); break;
        case "<": value = +(a < b); break;
        case "+": value = a + b; break;
        case "-": value = a - b; break;
        case "*": value = a * b; break;
        case "/": value = b && Math.trunc(a / b); break;
        case "//": value = b && Math.floor(a / b); break;
        case "%": value = a - (b && Math.floor(a / b)) * b; break;
        case "min": value = Math.min(a, b); break;
        case "max": value = Math.max(a, b); break;
        case "axis": value = inputs[i].dims[j]; break;
        case "element": value = Number(inputs[i].data[j] ?? fail(`${inputs[i].what} has too few elements.`)); break;
        case "inplace": value = +inplace; break;
        case "last_token": value = +lastToken; break;
        default: fail(`The plan has the unknown operator ${quoted(operator)}.`);
      }
      values[index] = value;
    }
    for (const check of this.#program.checks) {
      if (values[check.when])
        fail(
          filled(
            check.message,
            check.values.map((i) => values[i]),
          ),
        );
    }
    const missing = new Set();
    this.#running.length = 0;
    this.#program.steps.forEach(({ when, shader }, number) => {
      if (!values[when]) return;
      this.#running.push(number);
      if (!this.#pipelines[shader]) missing.add(shader);
    });
    return missing;
  }

  async compile(shader) {
    const [{ device }, { file, f16_file, writes }] = [this.#gpu, this.#shaders[shader]];
    const label = (device.features.has("shader-f16") && f16_file) || file;
    const code = await this.#files.text(label);
    const types = ["uniform", ...writes.map((w) => (w ? "storage" : "read-only-storage"))];
    const entries = types.map((type, binding) => ({
      binding,
      visibility: COMPUTE_STAGE,
      buffer: { type },
    }));
    const create = async () => {
      const layout = device.createBindGroupLayout({ entries });
      const pipeline = await device.createComputePipelineAsync({
        layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
        compute: { module: device.createShaderModule({ label, code }), entryPoint: "main" },
      });
      return { pipeline, layout };
    };
    this.#pipelines[shader] = await this.#gpu
      .checked(create)
      .catch((error) => fail(`Cannot compile ${label}. ${error.message}`, error));
  }

  /** The steps of the last `measure`. */
  encode(encoder, buffers) {
    const [{ values }, { steps, uniforms }, sizes] = [this, this.#program, this.#sizes];
    const pass = encoder.beginComputePass();
    let current = -1;
    for (const number of this.#running) {
      const { shader, uniform, workgroups } = steps[number];
      const block = uniforms[uniform];
      for (let i = 0; i < block.values.length; i++) {
        const size = Math.min(Math.max(values[block.values[i]], -(2 ** 31)), 2 ** 31 - 1);
        this.#isStale ||= size !== sizes[block.offset / 4 + i];
        sizes[block.offset / 4 + i] = size;
      }
      if (shader !== current) pass.setPipeline(this.#pipelines[(current = shader)].pipeline);
      pass.setBindGroup(0, this.#group(number, buffers));
      pass.dispatchWorkgroups(values[workgroups[0]], values[workgroups[1]]);
    }
    pass.end();
    if (this.#isStale) this.#gpu.write(this.#uniforms, sizes);
    this.#isStale = false;
  }

  #group(number, buffers) {
    const step = this.#program.steps[number];
    const known = (this.#groups[number] ??= []);
    for (const { bound, group } of known) {
      let i = 0;
      while (i < bound.length && bound[i] === buffers[this.values[step.buffers[i]]]) i++;
      if (i === bound.length) return group;
    }
    const bound = step.buffers.map((i) => buffers[this.values[i]]);
    const { offset, size } = this.#program.uniforms[step.uniform];
    const resources = [
      { buffer: this.#uniforms, offset, size },
      ...bound.map((buffer) => ({
        buffer,
        size: Math.min(buffer.size - (buffer.size % 16), this.#gpu.mostBytes),
      })),
    ];
    const group = this.#gpu.device.createBindGroup({
      layout: this.#pipelines[step.shader].layout,
      entries: resources.map((resource, binding) => ({ binding, resource })),
    });
    if (known.unshift({ bound, group }) > GROUPS_PER_STEP) known.pop();
    return group;
  }

  forgetGroups() {
    this.#groups = [];
  }
}

// Checks the arguments of a call.

class Requests {
  #gpu;
  #positions;
  #last = { inputs: [], targets: [] };
  #fitting = new WeakMap(); // how many bytes each of the caller's buffers is known to hold

  constructor(gpu, program, signature) {
    const labelled = (side) => (info) => ({ ...info, what: `${side} ${quoted(info.name)}` });
    this.#gpu = gpu;
    this.#positions = new Map(program.outputs.map(({ name }, i) => [name, i]));
    this.inputs = program.inputs.map(labelled("Input"));
    this.outputs = program.outputs.map(labelled("Output"));
    this.supports = {
      inplace: !signature.growing.length,
      lastToken: Boolean(signature.last_token),
    };
  }

  /** What a run needs to know of its arguments. */
  parse(feeds, fetches, options, waits) {
    if (typeof (fetches ?? null) !== "object")
      fail("The fetches must be an array of names, or null.");
    // As in onnxruntime-web, the options may take the place of the fetches.
    const isRecord = fetches && !Array.isArray(fetches);
    if (isRecord && !options && !Object.keys(fetches).some((name) => this.#positions.has(name))) {
      return this.parse(feeds, null, fetches, waits);
    }
    const { inplace, lastToken, preferredOutputLocation: places = "cpu", ...rest } = options ?? {};
    for (const name in rest) fail(`There is no option or output ${quoted(name)}.`);
    if (lastToken && !this.supports.lastToken) {
      fail("lastToken needs an output named logits that comes from a matrix product.");
    }
    if (inplace && !this.supports.inplace) {
      fail("This graph does not allow inplace. Feed each present back as the next past.");
    }
    this.#checkNames(feeds);
    const inputs = this.inputs.map((info, i) => this.#input(feeds[info.name], info, i));
    const wanted = this.#wanted(
      isRecord ? Object.keys(fetches) : (fetches ?? this.#positions.keys()),
      places,
      waits,
    );
    // The caller's tensors that are written to, by the output's position.
    const targets = this.outputs.map((info, i) => {
      const tensor = isRecord && wanted.has(i) ? fetches[info.name] : null;
      if (!inplace || info.past === null) return tensor && this.#given(tensor, info);
      if (tensor && tensor !== inputs[info.past].tensor)
        fail(`${info.what} can only be written into its past.`);
      return inputs[info.past];
    });
    const isRepeat =
      inputs.every((given, i) => !given.buffer || given === this.#last.inputs[i]) &&
      targets.every((given, i) => !given || given === this.#last.targets[i]);
    if (!isRepeat) checkWritable(targets, inputs);
    this.#last = { inputs, targets };
    return {
      inputs,
      targets,
      wanted,
      waits,
      inplace: Boolean(inplace),
      lastToken: Boolean(lastToken),
    };
  }

  #checkNames(feeds) {
    if (typeof feeds !== "object" || !feeds || Symbol.iterator in feeds) {
      fail("The feeds must be an object that maps names to tensors.");
    }
    const given = Object.keys(feeds);
    const missing = this.inputs.filter(({ name }) => !Object.hasOwn(feeds, name));
    if (!missing.length && given.length === this.inputs.length) return;
    const unknown = given.filter((name) => !this.inputs.some((info) => info.name === name));
    const faults = [
      ...missing.map(({ name }) => `Missing input ${quoted(name)}.`),
      ...unknown.map((name) => `The model has no input ${quoted(name)}.`),
    ];
    fail(faults.join(" "));
  }

  /** For the position of each output to return, whether it is copied to the CPU. */
  #wanted(names, places, waits) {
    const position = (name) =>
      this.#positions.get(name) ??
      fail(
        `The model has no output ${quoted(name)}. It has: ${[...this.#positions.keys()].join(", ")}.`,
      );
    const byName = typeof places === "string" ? null : new Map(Object.entries(places));
    byName?.forEach((_, name) => position(name));
    const wanted = new Map();
    for (const name of names) {
      const place = byName ? (byName.get(name) ?? "cpu") : places;
      if (place !== "cpu" && place !== "gpu-buffer") fail(`There is no location ${quoted(place)}.`);
      wanted.set(position(name), waits && place === "cpu");
    }
    return wanted;
  }

  /** Most inputs of a decode step are GPU tensors that the step before has checked. */
  #input(tensor, info, position) {
    const known = this.#last.inputs[position];
    const isKnown =
      known?.buffer &&
      known.tensor === tensor &&
      !info.gives_sizes &&
      tensor.location === "gpu-buffer" &&
      tensor.gpuBuffer === known.buffer &&
      tensor.type === known.type &&
      tensor.dims === known.frozenDims;
    return isKnown ? known : this.#given(tensor, info);
  }

  #given(tensor, { what, dtype, shape, is_bound }) {
    const { type, dims, location = "cpu" } = tensor ?? {};
    if (!dims)
      fail(`${what} is no tensor. Use new Tensor(type, data, dims) or Tensor.fromGpuBuffer.`);
    if (location === "none") fail(`${what} was disposed.`);
    if (type !== dtype) fail(`${what} is ${type}, but the model takes ${dtype}.`);
    if (dims.length !== shape.length) fail(`${what} has rank ${dims.length}, not ${shape.length}.`);
    if (location !== "gpu-buffer") {
      checkData(tensor, what);
      if (is_bound) checkNarrowEnough(tensor, what);
      return { tensor, what, type, dims, data: tensor.data, buffer: null };
    }
    const buffer = tensor.gpuBuffer;
    const bytes = roundUp(byteCount(type, dims, what) || 1, 16);
    if (!(this.#fitting.get(buffer) >= bytes)) {
      if (!(buffer?.usage & STORAGE)) fail(`${what} needs a GPUBuffer with the usage STORAGE.`);
      if (buffer.size < bytes) {
        fail(`${what} needs a buffer of ${bytes} bytes, a multiple of 16, but has ${buffer.size}.`);
      }
      this.#gpu.checkSize(bytes, what);
      this.#fitting.set(buffer, bytes);
    }
    const frozenDims = Object.isFrozen(dims) ? dims : null;
    return { tensor, what, type, dims: [...dims], frozenDims, data: null, buffer };
  }
}

function checkWritable(targets, inputs) {
  const soleUser = new Map();
  for (const given of [...inputs, ...targets]) {
    if (!given?.buffer) continue;
    soleUser.set(given.buffer, (soleUser.get(given.buffer) ?? given) === given && given);
  }
  for (const target of targets) {
    if (!target || soleUser.get(target.buffer)) continue;
    const rule = target.buffer
      ? "cannot share its buffer with another tensor"
      : "must be on the GPU. See newCache and toDevice";
    fail(`${target.what} is written to, so it ${rule}.`);
  }
}

// Submits commands, copies results back, and reports what went wrong on the device.

const FAULT_WORDS = 6; // a count, a code and four values

class Submitter {
  /** Reads that have not ended. */
  reads = new Set();
  #gpu;
  #faults;
  #onRefusal;
  #staging;
  /** @type {Promise<GqaError | null> | null} The device's first that no call has thrown yet. */
  #objection = null;

  constructor(gpu, faults, onRefusal) {
    [this.#gpu, this.#faults, this.#onRefusal] = [gpu, faults, onRefusal];
    this.record = gpu.allocate(4 * FAULT_WORDS, "The fault record");
    this.pool = new Pool(gpu, TENSOR_USAGE);
    this.#staging = new Pool(gpu, MAP_READ | COPY_DST);
  }

  /** Returns the result of `afterwards`, whose errors on the device also count. */
  send(encode, afterwards) {
    const [{ device, queue }, earlier] = [this.#gpu, this.#objection];
    const submit = () => {
      const encoder = device.createCommandEncoder();
      encode(encoder);
      queue.submit([encoder.finish()]);
      return afterwards?.();
    };
    return this.#gpu.watch(submit, (objection) => {
      this.#objection = objection.then(async (error) => {
        if (error) this.#discardInvalid();
        return (await earlier) ?? error;
      });
    });
  }

  /** A buffer or a bind group that failed stays invalid, and nothing says which one it was. */
  #discardInvalid() {
    this.pool.clear();
    this.#staging.clear();
    this.#onRefusal();
  }

  /** Sends what `encode` writes. Then gives the sources' data, or throws what has gone wrong. */
  read(sources, encode) {
    const record = { buffer: this.record, type: "int32", dims: [FAULT_WORDS] };
    let staged;
    const encodeWithCopies = (encoder) => {
      encode?.(encoder);
      staged = [record, ...sources].map(({ buffer, type, dims }, role) => {
        const bytes = byteCount(type, dims, "A tensor");
        const copy = this.#staging.lend(role, bytes, "A tensor");
        encoder.copyBufferToBuffer(buffer, 0, copy, 0, roundUp(bytes, 4));
        return { copy, type, bytes, giveBack: this.#staging.reserve(role) };
      });
      encoder.clearBuffer(this.record);
    };
    const mapping = this.send(encodeWithCopies, () => Promise.all(staged.map(mapped)));
    const reading = this.#checked(mapping, this.#objection).finally(() =>
      this.reads.delete(reading),
    );
    this.#objection = null;
    this.reads.add(reading);
    return reading;
  }

  async #checked(mapping, objection) {
    const arrays = await mapping.catch(async (error) => {
      // The news of a lost device may come after the failure that it causes.
      await Promise.race([this.#gpu.device.lost, new Promise((done) => setTimeout(done, 100))]);
      this.#gpu.checkAlive();
      throw (await objection) ?? new GqaError(`Cannot read from the GPU: ${error.message}`);
    });
    const refusal = await objection;
    this.#gpu.checkAlive();
    if (refusal) throw refusal;
    const [count, code, ...values] = arrays.shift();
    if (count) fail(filled(this.#faults[code], values));
    return arrays;
  }
}

async function mapped({ copy, type, bytes, giveBack }) {
  const size = roundUp(bytes || 1, 4);
  try {
    await copy.mapAsync(MAP_READ, 0, size);
    const array = new ARRAYS[type](copy.getMappedRange(0, size).slice(0, bytes));
    copy.unmap();
    return array;
  } finally {
    giveBack();
  }
}

// A loaded artifact.

class InferenceSession {
  #gpu;
  #workspace;
  #ownsDevice;
  #requests;
  #dispatcher;
  #submitter;
  #weights = [];
  #turns = Promise.resolve();
  #waiting = 0;
  #released;

  /**
   * @param {Parameters<typeof api.InferenceSession.create>[0]} [folder]
   * @param {api.SessionOptions} [options]
   */
  static async create(folder, options = {}) {
    if (typeof folder === "object" && folder && !(folder instanceof URL)) {
      fail("The first argument is the artifact's folder, or null. The options come second.");
    }
    const { attention, signal, onProgress } = options;
    const gpu = new Gpu(options.device ?? (await requestDevice(options)));
    try {
      const files = new Files(folder);
      await files.readManifest(signal);
      const { manifest } = files;
      const plan = JSON.parse(await files.text(manifest.library, signal));
      const { signature } =
        attention === undefined
          ? manifest
          : (Number.isInteger(attention) && manifest.attention[attention]) ||
            fail(`The artifact has no attention kernel ${quoted(attention)}.`);
      const program = plan.programs[(attention ?? -1) + 1];
      const session = await gpu.checked(
        () =>
          new InferenceSession({
            gpu,
            files,
            plan,
            program,
            signature,
            ownsDevice: !options.device,
          }),
      );
      if (program.weights.length) {
        const { file, size } = plan.weights;
        session.#weights = await gpu.uploadWeights(
          program.weights,
          files.chunks(file, signal),
          size,
          onProgress,
        );
      }
      signal?.throwIfAborted();
      return session;
    } catch (error) {
      gpu.freeAll();
      if (!options.device) gpu.device.destroy();
      throw error;
    }
  }

  /** @private */
  constructor(parts) {
    const { gpu, files, plan, program, signature, ownsDevice } = parts ?? {};
    if (!(gpu instanceof Gpu)) fail("Use InferenceSession.create.");
    [this.#gpu, this.#workspace, this.#ownsDevice] = [gpu, program.workspace, ownsDevice];
    this.#requests = new Requests(gpu, program, signature);
    this.#dispatcher = new Dispatcher(gpu, files, plan.shaders, program);
    this.#submitter = new Submitter(gpu, plan.faults, () => this.#dispatcher.forgetGroups());

    /** @type {(infos: any[]) => api.ValueMetadata[]} */
    const described = (infos) =>
      infos.map(({ name, dtype, shape }) => ({ name, type: dtype, shape }));
    this.device = gpu.device;
    this.inputMetadata = described(signature.inputs);
    this.outputMetadata = described(signature.outputs);
    this.inputNames = this.inputMetadata.map(({ name }) => name);
    this.outputNames = this.outputMetadata.map(({ name }) => name);
    /** @type {Map<string, string>} */
    this.caches = new Map(Object.entries(signature.caches));
    this.supports = this.#requests.supports;
  }

  /**
   * @param {api.Feeds} feeds
   * @param {api.Fetches | api.RunOptions} [fetches]
   * @param {api.RunOptions} [options]
   */
  async run(feeds, fetches, options) {
    return this.#start(this.#requests.parse(feeds, fetches, options, true));
  }

  /**
   * @param {api.Feeds} feeds
   * @param {api.Fetches | api.EnqueueOptions} [fetches]
   * @param {api.EnqueueOptions} [options]
   */
  async enqueue(feeds, fetches, options) {
    return this.#start(this.#requests.parse(feeds, fetches, options, false));
  }

  async synchronize() {
    await this.#download([]);
  }

  /**
   * @param {api.DataType} type
   * @param {readonly number[]} dims
   */
  async newCache(type, dims) {
    return this.#created(type, dims, "A cache");
  }

  /** @param {api.TensorLike} tensor */
  async toDevice(tensor) {
    const { type, dims, data } = tensor ?? {};
    checkData({ type, dims, data }, "The tensor");
    checkNarrowEnough({ type, data }, "The tensor");
    return this.#created(type, dims, "The tensor", data);
  }

  async release() {
    await (this.#released ??= this.#turns.then(async () => {
      await Promise.allSettled(this.#submitter.reads);
      this.#gpu.freeAll();
      if (this.#ownsDevice) this.device.destroy();
    }));
  }

  #checkUsable() {
    if (this.#released) fail("The session was released.");
    this.#gpu.checkAlive();
  }

  async #created(type, dims, what, data) {
    this.#checkUsable();
    const gpu = this.#gpu;
    let buffer;
    const create = () => {
      buffer = gpu.allocate(byteCount(type, dims, what), what);
      if (data) gpu.write(buffer, data);
      return this.#onGpu(buffer, type, dims, () => gpu.free(buffer));
    };
    return /** @type {Promise<Tensor>} */ (
      gpu.checked(create).catch((error) => {
        gpu.free(buffer);
        throw error;
      })
    );
  }

  #onGpu(buffer, type, dims, free) {
    const source = { buffer, type, dims: [...dims] };
    return Tensor.fromGpuBuffer(buffer, {
      dataType: type,
      dims,
      download: async () => (await this.#download([source]))[0],
      dispose: () => void (this.#waiting ? this.#inTurn(free) : free()),
    });
  }

  /**
   * Submits at once, unless something must be compiled or read first, or an earlier call waits.
   * @returns {api.Outputs | Promise<api.Outputs>}
   */
  #start(request) {
    this.#checkUsable();
    const { inputs, inplace, lastToken } = request;
    const measure = () => this.#dispatcher.measure(inputs, inplace, lastToken);
    const unread = inputs.filter(
      (input, i) => input.buffer && this.#requests.inputs[i].gives_sizes,
    );
    if (!this.#waiting && !unread.length && !measure().size) return this.#submit(request);
    for (const input of inputs) {
      input.data &&= Int8Array.prototype.slice.call(input.data); // a Node Buffer's own makes no copy
      input.dims = [...input.dims];
    }
    const prepared = this.#inTurn(async () => {
      for (const input of unread) [input.data] = await this.#submitter.read([input]);
      await Promise.all(Array.from(measure(), (shader) => this.#dispatcher.compile(shader)));
      return [this.#submit(request)]; // in an array, so that the next call need not wait for it
    });
    return prepared.then(([outputs]) => outputs);
  }

  /** @returns {Promise<any>} */
  #inTurn(task) {
    this.#waiting++;
    const done = this.#turns.then(task).finally(() => this.#waiting--);
    this.#turns = done.catch(() => {});
    return done;
  }

  #submit({ inputs, targets, wanted, waits }) {
    const [gpu, { pool, record }, { values }] = [this.#gpu, this.#submitter, this.#dispatcher];
    const buffers = [record];
    const lend = (bytes, what) => pool.lend(buffers.length, bytes, what);
    const outputs = [];
    const copied = [];
    const encode = (encoder) => {
      inputs.forEach(({ buffer, data, what }, i) => {
        if (!buffer && this.#requests.inputs[i].is_bound) {
          buffer = lend(data.byteLength, what);
          gpu.write(buffer, data);
        }
        buffers.push(buffer);
      });
      this.#requests.outputs.forEach(({ dtype: type, shape, what }, i) => {
        const [dims, target] = [shape.map((size) => values[size]), targets[i]];
        if (target?.dims.some((size, axis) => size !== dims[axis])) {
          fail(`${what} has the dims [${dims}], but its tensor has [${target.dims}].`);
        }
        const buffer = target?.buffer ?? lend(byteCount(type, dims, what), what);
        outputs.push({ buffer, type, dims, role: buffers.length });
        if (!target && wanted.get(i)) copied.push(outputs[i]);
        buffers.push(buffer);
      });
      for (const weight of this.#weights) buffers.push(weight);
      for (const size of this.#workspace) {
        buffers.push(lend(values[size], "An intermediate tensor"));
      }
      this.#dispatcher.encode(encoder, buffers);
    };
    const reading = waits ? this.#submitter.read(copied, encode) : this.#submitter.send(encode);
    const kept = new Map();
    for (const [i, onCpu] of wanted) {
      const { buffer, type, dims, role } = outputs[i];
      if (!targets[i] && !onCpu) kept.set(i, this.#onGpu(buffer, type, dims, pool.reserve(role)));
    }
    const named = (arrays) => {
      const tensor = (i) =>
        targets[i]?.tensor ??
        kept.get(i) ??
        new Tensor(outputs[i].type, arrays[copied.indexOf(outputs[i])], outputs[i].dims);
      return Object.fromEntries(
        Array.from(wanted.keys(), (i) => [this.#requests.outputs[i].name, tensor(i)]),
      );
    };
    if (!reading) return named([]);
    return reading.then(named, (error) => {
      for (const tensor of kept.values()) tensor.dispose();
      throw error;
    });
  }

  async #download(sources) {
    this.#checkUsable();
    return (await this.#inTurn(() => [this.#submitter.read(sources)]))[0];
  }
}

export { GqaError, InferenceSession, requestDevice, Tensor };
