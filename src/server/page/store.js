// Conversations in localStorage. Each message has a key of its own and only the tab that made it writes it, so two tabs
// never overwrite each other, even in one conversation. A conversation is the messages that name it.

const PREFIX = "lockstep.message.";
const messages = new Map();

// Ids sort by time.
export function newId(after = "") {
  const time = Math.max(Date.now(), (parseInt(after, 10) || 0) + 1);
  return `${time}-${Math.random().toString(36).slice(2, 8)}`;
}

function read(key) {
  if (!key.startsWith(PREFIX)) return;
  const id = key.slice(PREFIX.length);
  const text = localStorage.getItem(key);
  if (text === null) messages.delete(id);
  else messages.set(id, JSON.parse(text));
}

// `onChange` hears of other tabs' changes.
export function openStore(onChange) {
  Object.keys(localStorage).forEach(read);
  addEventListener("storage", (event) => {
    if (event.key === null) messages.clear();
    else read(event.key);
    onChange();
  });
}

const inOrder = () => [...messages.values()].sort((a, b) => (a.id < b.id ? -1 : 1));

export const messagesOf = (conversation) => inOrder().filter((message) => message.conversation === conversation);
export const hasMessage = (message) => messages.has(message.id);

// The one last written to comes first.
export function conversations() {
  const titles = new Map();
  for (const { conversation, content } of inOrder()) {
    const title = titles.get(conversation) ?? content.trim().slice(0, 80);
    titles.delete(conversation);
    titles.set(conversation, title);
  }
  return [...titles].reverse().map(([id, title]) => ({ id, title }));
}

// False if the browser has no room, in which case this tab still has the message.
export function saveMessage(message) {
  messages.set(message.id, message);
  try {
    localStorage.setItem(PREFIX + message.id, JSON.stringify(message));
    return true;
  } catch {
    return false;
  }
}

export function deleteMessage(message) {
  messages.delete(message.id);
  localStorage.removeItem(PREFIX + message.id);
}
