// The settings dialog. Its fields have the names that requests and /props use.

import { byId } from "./dom.js";

const KEY = "lockstep.settings";
const form = byId("settings");
const saved = () => JSON.parse(localStorage.getItem(KEY)) ?? {};

byId("open-settings").onclick = () => {
  form.reset();
  for (const [name, value] of Object.entries(saved())) form.elements[name].value = value;
  byId("settings-dialog").showModal();
};
byId("cancel-settings").onclick = () => byId("settings-dialog").close();
form.onsubmit = () => localStorage.setItem(KEY, JSON.stringify(Object.fromEntries(new FormData(form))));

export function showDefaults(defaults) {
  for (const input of form.querySelectorAll("input")) {
    const value = defaults[input.name];
    input.placeholder = value >= 0 ? Number(value.toFixed(4)) : input.name === "seed" ? "random" : "none";
  }
}

export function requestFor(history) {
  const { system, thinking, ...numbers } = saved();
  const messages = history.map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning }));
  const request = { messages: system ? [{ role: "system", content: system }, ...messages] : messages };
  if (thinking) request.enable_thinking = thinking === "on";
  for (const [name, value] of Object.entries(numbers)) {
    if (value !== "") request[name] = Number(value);
  }
  return request;
}
