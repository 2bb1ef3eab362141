// Runs a test's code in a page, a worker or Node, and lends it some helpers.

const AsyncFunction = (async () => {}).constructor;

export async function execute({ folder, code, given }, gpu = navigator.gpu) {
  const api = await import(`${folder}index.js`);
  const sessions = [];
  const helpers = {
    gpu,
    folder,
    async open(options, source = null) {
      const session = await api.InferenceSession.create(source, { gpu, ...options });
      sessions.push(session);
      return session;
    },
    defaultDevice: async () => (await gpu.requestAdapter()).requestDevice(),
    ids: (...tokens) => new api.Tensor("int64", tokens, [1, tokens.length]),
    list: async (tensor) => Array.from(await tensor.getData(), Number),
    /** The message of the GqaError that `action` must end in. */
    async refusal(action) {
      try {
        await action();
      } catch (error) {
        if (error instanceof api.GqaError) return error.message;
        throw error;
      }
      throw new Error(`${action} was not refused`);
    },
    /** A list that gets the result of each call of the method. */
    spy(object, method) {
      const [results, original] = [[], object[method]];
      object[method] = function (...values) {
        results.push(original.apply(this, values));
        return results.at(-1);
      };
      return results;
    },
  };
  const scope = { ...api, ...helpers, ...given };
  try {
    return await new AsyncFunction(...Object.keys(scope), code)(...Object.values(scope));
  } finally {
    for (const session of sessions) await session.release();
  }
}

export function executeInWorker(job) {
  const worker = new Worker(import.meta.url, { type: "module" });
  worker.postMessage(job);
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => ("error" in data ? reject(data.error) : resolve(data.result));
  }).finally(() => worker.terminate());
}

if (globalThis.WorkerGlobalScope) {
  onmessage = ({ data }) =>
    execute(data).then(
      (result) => postMessage({ result }),
      (error) => postMessage({ error }),
    );
}
