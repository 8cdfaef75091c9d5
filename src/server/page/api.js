// Requests to the server that sent this page.

import { byId } from "./dom.js";

const KEY = "lockstep.key";

// True once a key has been entered, and false if the dialog was dismissed.
function askForKey() {
  const dialog = byId("key-dialog");
  byId("key-refused").hidden = !sessionStorage.getItem(KEY);
  byId("key-form").reset();
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    byId("key-form").onsubmit = () => sessionStorage.setItem(KEY, byId("key").value.trim());
    dialog.addEventListener("close", () => resolve(byId("key").value !== ""), { once: true });
  });
}

async function request(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY) ?? "";
    // An Authorization header would displace the password that the browser sends to a proxy.
    const headers = { "Content-Type": "application/json", "X-Api-Key": key };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401 && (await askForKey())) continue;
    const body = await response.json().catch(() => ({}));
    const message = body.error?.message ?? `The server answered with status ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
}

// Waits for as long as the model is loading.
export async function fetchProps(onLoading) {
  for (;;) {
    try {
      return await (await request("props")).json();
    } catch (error) {
      if (error.status !== 503) throw error;
      onLoading();
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, return_progress: true, timings_per_token: true });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection broke before the reply was finished.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
