import { copyButton, element, updateChildren } from "./dom.js";
import { markdown } from "./markdown.js";

const count = (number) => Math.round(number).toLocaleString("en");
const rate = (number) => `${number < 100 ? number.toFixed(1) : count(number)} tokens/s`;

function progressText({ total, cache, processed, time_ms: elapsed }) {
  const parts = [`Reading the prompt: ${count(processed)} of ${count(total)} tokens`, `${count(cache)} from cache`];
  const secondsLeft = ((total - processed) * elapsed) / (processed - cache) / 1000;
  if (processed > cache) parts.push(`${count(secondsLeft)} s left`);
  return parts.join(" · ");
}

function timingsText(timings) {
  const prompt = count(timings.cache_n + timings.prompt_n);
  return [
    `${count(timings.predicted_n)} tokens`,
    rate(timings.predicted_per_second),
    `${count(timings.cache_n)} of ${prompt} prompt tokens from cache`,
  ].join(" · ");
}

function statusText(message, live) {
  if (live && !message.timings) return live.progress ? progressText(live.progress) : "Waiting for the server…";
  const parts = message.timings ? [timingsText(message.timings)] : [];
  if (message.finish === "length") parts.unshift("Reached the token or context limit");
  if (!message.finish && !live) parts.unshift("Unfinished");
  return parts.join(" · ");
}

export class QuestionView {
  constructor(message) {
    this.node = element("article", { className: "user", ariaLabel: "You" }, [message.content]);
  }

  update() {}
}

export class ReplyView {
  constructor() {
    this.summary = element("summary");
    this.reasoning = new Text();
    this.fold = element("details", { className: "reasoning" }, [this.summary, element("p", {}, [this.reasoning])]);
    this.body = element("div", { className: "markdown" });
    this.bar = element("progress", { ariaLabel: "Prompt read" });
    this.status = element("span", { className: "status" });
    this.copy = copyButton("Copy reply", () => this.content);
    const footer = element("footer", {}, [this.bar, this.status, this.copy]);
    this.node = element("article", { className: "assistant", ariaLabel: "Reply" }, [this.fold, this.body, footer]);
  }

  // `live` is there while this tab is receiving the message.
  update(message, live) {
    if (message.content !== this.content) updateChildren(this.body, markdown(message.content));
    this.content = message.content;
    // A message only grows.
    this.reasoning.appendData(message.reasoning.slice(this.reasoning.length));
    this.fold.hidden = !message.reasoning;
    updateChildren(this.summary, [new Text(live && !message.content ? "Thinking…" : "Reasoning")]);
    this.bar.hidden = !live?.progress || Boolean(message.timings);
    if (live?.progress) this.bar.value = live.progress.processed / live.progress.total;
    updateChildren(this.status, [new Text(statusText(message, live))]);
    this.copy.hidden = Boolean(live) || !message.content;
    this.node.ariaBusy = String(Boolean(live));
  }
}
