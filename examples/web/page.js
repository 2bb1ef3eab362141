// A chat with a compiled model, through the package gqa-compiler.

import {
  addMessage,
  extendMessage,
  reloadPage,
  showControls,
  showProblem,
  showStatus,
  ui,
} from "./view.js";

const PREFILL_CHUNK = 256; // so that a slow GPU shows progress, and Stop acts soon
const STALL_MILLISECONDS = 10_000;
const RELOADING = ["script", "not-installed"];
const megabytes = (bytes) => (bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0);

const messages = [];
let generator, loadingFolder, loadStopper, replyStopper;

function refresh() {
  showControls({ canSend: Boolean(generator), isReplying: Boolean(replyStopper) });
  if (!generator || replyStopper) return;
  const { vendor, architecture } = generator.device.adapterInfo ?? {};
  const gpu = [vendor, architecture].filter(Boolean).join(" ") || "unnamed";
  const manner = generator.hasChatTemplate
    ? ""
    : " This model does not chat: it continues your text.";
  showStatus(`Ready. Your text stays on this device. GPU: ${gpu}.${manner}`);
}

/** The conversation stays, and the new model goes on with it. */
async function load(folder) {
  if (folder === loadingFolder) return;
  loadStopper?.abort();
  const { signal } = (loadStopper = new AbortController());
  const earlier = generator;
  [generator, loadingFolder, ui.problem.hidden] = [null, folder, true];
  showStatus("Loading the model", 0, NaN);
  refresh();
  try {
    await earlier?.release();
    const loaded = await opened(folder, signal);
    generator = loaded;
    loaded.device.lost.then(() => generator === loaded && lose(folder));
  } catch (error) {
    if (signal.aborted) return;
    showStatus("No model is loaded.");
    showProblem(error, RELOADING.includes(error.code) ? reloadPage : loadChosen);
  }
  loadingFolder = null;
  refresh();
}

function loadChosen() {
  history.replaceState(null, "", `?${new URLSearchParams({ model: ui.folder.value })}`);
  load(ui.folder.value);
}

/** An import cannot be aborted, so a slow one is reported and still awaited. */
async function importPackage() {
  const stall = { code: "script", message: "The download of its scripts has stalled." };
  const timer = setTimeout(() => showProblem(stall, reloadPage), STALL_MILLISECONDS);
  try {
    return await import("gqa-compiler");
  } catch (error) {
    const { status } = await fetch(import.meta.resolve("gqa-compiler")).catch(() => ({}));
    throw Object.assign(error, { code: status === 404 ? "not-installed" : "script" });
  } finally {
    clearTimeout(timer);
    ui.problem.hidden = true;
  }
}

async function opened(folder, signal) {
  // A link must not be able to make this page speak with a stranger's model.
  if (URL.parse(folder, location.href)?.origin !== location.origin) {
    throw new Error("The folder must be on this site.");
  }
  const { TextGenerator } = await importPackage();
  const show = (...parts) => signal.aborted || showStatus(...parts);
  const loaded = await TextGenerator.create(folder, {
    signal,
    prefillChunk: PREFILL_CHUNK,
    onProgress: ({ loaded, total }) =>
      show(`Loading: ${megabytes(loaded)} of ${megabytes(total)} MB`, loaded, total),
    onRetry: ({ error }) => show(`${error.message} Trying again.`, 0, NaN),
  });
  try {
    show("Preparing the GPU", 0, NaN);
    await loaded.generate([0], { maxTokens: 1, signal }); // compiles the kernels of a decode step
    signal.throwIfAborted();
    return loaded;
  } catch (error) {
    await loaded.release();
    throw error;
  }
}

function lose(folder) {
  generator = null;
  showStatus("No model is loaded.");
  showProblem({ code: "device-lost" }, () => load(folder));
  refresh();
}

async function send() {
  const prompt = ui.prompt.value;
  ui.prompt.focus();
  if (ui.send.disabled || !prompt.trim()) return;
  [ui.prompt.value, ui.speed.textContent, ui.problem.hidden] = ["", "", true];
  const [question, answer] = [addMessage("user", prompt), addMessage("assistant", "")];
  [replyStopper, answer.ariaBusy] = [new AbortController(), "true"];
  refresh();
  const asked = { role: "user", content: prompt };
  const { stopReason, error } = await replyTo(asked, answer).catch((error) => ({ error }));
  [replyStopper, answer.ariaBusy] = [null, "false"];
  const text = answer.textContent;
  if (text || !(error || stopReason === "cancelled")) {
    messages.push(asked, { role: "assistant", content: text });
    const note = noteOn(text, stopReason);
    if (note) addMessage("note", note);
  } else {
    // Nothing was answered, so the prompt goes back, before whatever was typed since.
    for (const message of [question, answer]) message.remove();
    ui.prompt.value = [prompt, ui.prompt.value].filter(Boolean).join("\n\n");
  }
  if (error && error.code !== "device-lost") showProblem(error, text ? null : send);
  refresh();
}

function noteOn(text, stopReason) {
  if (stopReason === "cancelled") return "Stopped.";
  const notes = text.trim() ? [] : ["The model replied with no text."];
  if (stopReason === "context_length") {
    notes.push("The reply filled the context.");
    if (generator?.hasChatTemplate) notes.push("Start a new chat to go on.");
  }
  return notes.join(" ");
}

async function replyTo(asked, answer) {
  const { contextLength, hasChatTemplate } = generator;
  const times = [];
  let promptTokens;
  const stream = generator.stream(hasChatTemplate ? [...messages, asked] : asked.content, {
    maxTokens: Infinity,
    signal: replyStopper.signal,
    onProgress({ computed, total }) {
      promptTokens = total;
      showStatus(
        `Reading the prompt: ${computed} of ${total} tokens`,
        computed,
        computed ? total : NaN,
      );
    },
    onToken() {
      if (times.push(performance.now()) === 1) showStatus("Replying. Escape stops it.");
      const limit = contextLength < Infinity ? ` of ${contextLength}` : "";
      ui.context.textContent = `Context: ${promptTokens + times.length}${limit}`;
      const speed = (1000 * (times.length - 1)) / (times.at(-1) - times[0]);
      if (speed < Infinity) ui.speed.textContent = `${speed.toFixed(speed < 1 ? 2 : 1)} tokens/s`;
    },
  });
  for await (const piece of stream) extendMessage(answer, piece);
  return stream.finish();
}

function stop() {
  if (!replyStopper) return;
  replyStopper.abort();
  showStatus("Stopping", 0, NaN);
  ui.prompt.focus();
}

ui.ask.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
ui.prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
// A click on a button, even one that has just been disabled, leaves the focus in the prompt.
ui.ask.addEventListener(
  "mousedown",
  (event) => event.target === ui.prompt || event.preventDefault(),
);
ui.stop.addEventListener("click", stop);
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && stop());
ui.clear.addEventListener("click", () => {
  ui.log.replaceChildren();
  [messages.length, ui.speed.textContent, ui.context.textContent] = [0, "", ""];
  if (generator) ui.problem.hidden = true;
  refresh();
  ui.prompt.focus();
});
ui.choose.addEventListener("submit", (event) => {
  event.preventDefault();
  loadChosen();
});
ui.retry.addEventListener("click", () => ui.prompt.focus());

ui.folder.value = new URLSearchParams(location.search).get("model") ?? ui.folder.value;
ui.prompt.focus();
load(ui.folder.value);
