import { fetchProps, streamChat } from "./api.js";
import { byId, element, updateChildren } from "./dom.js";
import { memoryPicture } from "./memory.js";
import { QuestionView, ReplyView } from "./message_view.js";
import { requestFor, showDefaults } from "./settings.js";
import { conversations, deleteMessage, hasMessage, messagesOf, newId, openStore, saveMessage } from "./store.js";

const SAVE_INTERVAL_MS = 500;
const draft = byId("draft");
const scroller = byId("scroller");
const liveReplies = new Map(); // by conversation: { question, reply, replaced, progress, controller }
const views = new Map(); // by message
let drawPending = false;

// The address names the conversation, so that reload, Back and opening in a new tab all work.
const current = () => location.hash.slice(1);
const draftKey = () => `lockstep.draft.${current()}`;

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

function save(message) {
  if (!saveMessage(message)) notify("This browser's storage is full. Delete old chats, or this one will not be kept.");
}

function conversationItem({ id, title }) {
  const link = element("a", { href: `#${id}`, ariaCurrent: id === current() ? "page" : null }, [title]);
  link.onclick = () => showSidebar(false);
  const remove = element("button", { className: "quiet", ariaLabel: `Delete ${title}`, title: "Delete" }, ["×"]);
  remove.onclick = () => {
    if (!confirm(`Delete “${title}”?`)) return;
    messagesOf(id).forEach(deleteMessage);
    if (id === current()) location.hash = "";
    onStoreChange();
  };
  return element("li", {}, [link, remove]);
}

function drawMessages(messages, live) {
  const list = byId("messages");
  for (const [id, view] of views) {
    if (messages.some((message) => message.id === id)) continue;
    view.node.remove();
    views.delete(id);
  }
  messages.forEach((message, index) => {
    if (!views.has(message.id)) {
      views.set(message.id, message.role === "user" ? new QuestionView(message) : new ReplyView());
      list.insertBefore(views.get(message.id).node, list.children[index] ?? null);
    }
    views.get(message.id).update(message, message === live?.reply ? live : null);
  });
}

function draw(toEnd = false) {
  drawPending = false;
  const follows = toEnd || scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const live = liveReplies.get(current());
  const messages = messagesOf(current()).filter((message) => !live?.replaced.includes(message));
  if (live && !hasMessage(live.reply)) messages.push(live.reply);
  drawMessages(messages, live);
  updateChildren(byId("conversations"), conversations().map(conversationItem));
  byId("welcome").hidden = messages.length > 0;
  byId("regenerate").hidden = Boolean(live) || messages.length === 0;
  byId("regenerate").textContent = messages.at(-1)?.role === "user" ? "Try again" : "Regenerate";
  byId("send").hidden = Boolean(live);
  byId("stop").hidden = !live;
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

function drawSoon() {
  if (!drawPending) requestAnimationFrame(() => draw());
  drawPending = true;
}

function onStoreChange() {
  for (const live of liveReplies.values()) {
    if (!hasMessage(live.question)) live.controller.abort();
  }
  drawSoon();
}

// An earlier reply is given up only once the new one has something to show. False until then.
function keepReply({ question, reply, replaced }) {
  if (!hasMessage(question) || !(reply.content || reply.reasoning || reply.finish)) return false;
  replaced.splice(0).forEach(deleteMessage);
  save(reply);
  return true;
}

async function answerLastQuestion(conversation) {
  const messages = messagesOf(conversation);
  const replaced = messages.splice(messages.findLastIndex((message) => message.role === "user") + 1);
  const question = messages.at(-1);
  const reply = { id: newId(question.id), conversation, role: "assistant", content: "", reasoning: "" };
  const live = { question, reply, replaced, controller: new AbortController() };
  liveReplies.set(conversation, live);
  draw(true);
  let savedAt = 0;
  try {
    for await (const chunk of streamChat(requestFor(messages), live.controller.signal)) {
      const { delta, finish_reason: finish } = chunk.choices[0];
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      reply.finish = finish;
      reply.timings = chunk.timings ?? reply.timings;
      live.progress = chunk.prompt_progress ?? live.progress;
      if (Date.now() - savedAt > SAVE_INTERVAL_MS && keepReply(live)) savedAt = Date.now();
      drawSoon();
    }
  } catch (error) {
    if (!live.controller.signal.aborted) notify(error.message);
  }
  keepReply(live);
  liveReplies.delete(conversation);
  draw();
}

function fitDraft() {
  draft.style.height = "auto";
  draft.style.height = `${draft.scrollHeight}px`;
}

function setDraft(text) {
  draft.value = text;
  fitDraft();
}

function send() {
  if (draft.value.trim() === "" || liveReplies.has(current())) return;
  const content = draft.value;
  sessionStorage.removeItem(draftKey());
  setDraft("");
  notify("");
  if (!current()) history.pushState(null, "", `#${newId()}`);
  save({ id: newId(messagesOf(current()).at(-1)?.id), conversation: current(), role: "user", content });
  answerLastQuestion(current());
}

function stop() {
  liveReplies.get(current())?.controller.abort();
}

function showSidebar(shown) {
  byId("menu").ariaExpanded = String(shown);
}

function showConversation() {
  notify("");
  setDraft(sessionStorage.getItem(draftKey()) ?? "");
  draw(true);
}

async function showModel() {
  const props = await fetchProps(() => (byId("model").textContent = "Loading the model…"));
  const { n_ctx: context, params } = props.default_generation_settings;
  byId("model").textContent = `${props.model_alias} · ${context.toLocaleString("en")} tokens of context`;
  showDefaults(params);
  const devices = memoryPicture(props.placement);
  byId("devices").replaceChildren(...devices);
  byId("memory").hidden = devices.length === 0;
}

// The button that was used goes away, and the keyboard needs somewhere to be.
const thenFocusDraft = (action) => (event) => {
  event.preventDefault();
  action();
  draft.focus();
};

byId("composer").onsubmit = thenFocusDraft(send);
byId("stop").onclick = thenFocusDraft(stop);
byId("regenerate").onclick = thenFocusDraft(() => {
  notify("");
  answerLastQuestion(current());
});
byId("new-chat").onclick = thenFocusDraft(() => {
  history.pushState(null, "", "#");
  showSidebar(false);
  showConversation();
});
byId("menu").onclick = () => showSidebar(byId("menu").ariaExpanded !== "true");
draft.oninput = () => {
  fitDraft();
  sessionStorage.setItem(draftKey(), draft.value);
};
draft.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) stop();
});
addEventListener("hashchange", showConversation);
addEventListener("pagehide", () => liveReplies.forEach(keepReply));

openStore(onStoreChange);
showConversation();
showModel().catch((error) => {
  byId("model").textContent = "Not connected";
  notify(error.message);
});
