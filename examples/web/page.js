// The page: loading, the conversation and its messages. Text only ever goes into textContent.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
const megabytes = (bytes) => (bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0);
let chat, stopper;

function showError(message) {
  ui.error.textContent = message;
  ui.error.hidden = !message;
}

function setBusy(busy) {
  ui.prompt.disabled = false;
  ui.send.disabled = ui.send.hidden = ui.clear.disabled = busy;
  ui.stop.hidden = !busy;
  showContext();
}

function showContext() {
  ui.context.textContent = `Context: ${chat.used} of ${chat.capacity}`;
}

function addMessage(className, textContent) {
  const message = Object.assign(document.createElement("p"), { className, textContent });
  ui.log.append(message);
  message.scrollIntoView();
  return message;
}

async function load(path) {
  const folder = new URL(path.replace(/\/?$/, "/"), location.href);
  // The folder's index.js runs in this page, so a link must not be able to pick a stranger's.
  if (folder.origin !== location.origin) throw new Error("The folder must be on this site.");
  const { Chat } = await import("./chat.js").catch(() => {
    throw new Error("The tokenizer is missing. Run “npm install” in this page's folder.");
  });
  const runtime = await import(new URL("index.js", folder)).catch(() => null);
  if (!runtime?.InferenceSession) {
    throw new Error(
      `${folder.pathname} holds no model that was compiled for WebGPU. ` +
        "Make one with “gqac compile MODEL -o FOLDER --target webgpu”.",
    );
  }
  return Chat.load(runtime, folder, ({ loaded, total }) => {
    Object.assign(ui.progress, { max: total, value: loaded });
    ui.status.textContent = `Loading: ${megabytes(loaded)} of ${megabytes(total)} MB`;
  });
}

async function answer(prompt) {
  const [question, reply] = [addMessage("user", prompt), addMessage("assistant", "")];
  reply.ariaBusy = "true";
  stopper = new AbortController();
  const times = [];
  try {
    for await (const text of chat.reply(prompt, stopper.signal)) {
      const atEnd = ui.log.scrollHeight - ui.log.scrollTop - ui.log.clientHeight < 40;
      reply.textContent = text;
      if (atEnd) ui.log.scrollTop = ui.log.scrollHeight;
      times.push(performance.now());
      // The first token waits for the prompt, and the second for its kernels to compile.
      if (times.length > 2) {
        const speed = (1000 * (times.length - 2)) / (times.at(-1) - times[1]);
        ui.speed.textContent = `${speed.toFixed(speed < 1 ? 2 : 1)} tokens/s`;
      }
      showContext();
    }
  } catch (error) {
    showError(error.message);
  }
  reply.ariaBusy = "false";
  if (times.length) return;
  // Nothing was answered, so the prompt goes back to be changed.
  question.remove();
  reply.remove();
  ui.prompt.value ||= prompt;
}

ui.ask.addEventListener("submit", async (event) => {
  event.preventDefault();
  const prompt = ui.prompt.value;
  if (ui.send.disabled || !prompt.trim()) return;
  ui.prompt.value = ui.speed.textContent = "";
  showError("");
  setBusy(true);
  await answer(prompt);
  setBusy(false);
});
ui.prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ui.ask.requestSubmit();
});
ui.stop.addEventListener("click", () => stopper.abort());
ui.clear.addEventListener("click", () => {
  chat.clear();
  ui.log.replaceChildren();
  ui.speed.textContent = "";
  showError("");
  showContext();
});

ui.folder.value = new URLSearchParams(location.search).get("model") ?? ui.folder.value;
ui.status.textContent = "Loading";
ui.progress.hidden = false;
try {
  chat = await load(ui.folder.value);
  const { vendor, architecture } = chat.device.adapterInfo ?? {};
  const adapter = [vendor, architecture].filter(Boolean).join(" ") || "unnamed";
  ui.status.textContent = `Ready. Your text stays on this device. GPU: ${adapter}.`;
  setBusy(false);
  ui.prompt.focus();
} catch (error) {
  ui.status.textContent = "No model is loaded.";
  showError(error.message);
}
ui.progress.hidden = true;
