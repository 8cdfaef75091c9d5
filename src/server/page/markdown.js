// Markdown as DOM nodes. HTML in the text stays text, and images become links, so that a reply loads nothing.

import { copyButton, element } from "./dom.js";

const DEEPEST = 12;
const SAFE_ADDRESS = /^(https?:\/\/|mailto:)/i;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^:?-+:?$/;

// Spans have a greatest length, so that a flood of openers takes linear time.
const SPAN = new RegExp(
  [
    /(?<!`)(?<ticks>`{1,9})(?!`)(?<code>[^]{1,999}?)(?<!`)\k<ticks>(?!`)/,
    /(?<formula>\\\([^]{1,999}?\\\)|\\\[[^]{1,999}?\\\]|\$\$[^]{1,999}?\$\$)/,
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /!?\[(?<label>[^[\]]{0,999})\]\((?<address>(?:[^\s()]|\([^\s()]{0,99}\)){1,999})(?: "[^"]{0,999}")?\)/,
    /(?<bare>https?:\/\/[^\s<>"`*()，。]{0,999}[\w/=])/,
    /\*(?!\s)(?<em>(?:[^*]|\*\*[^*]{1,99}\*\*){1,999})(?<!\s)\*(?!\*)/,
    /\*\*(?!\s)(?<strong>[^]{1,999}?)(?<!\s)\*\*(?!\*)/,
    /(?<!\w)_(?!\s)(?<lowEm>[^_]{1,999})(?<!\s)_(?!\w)/,
    /(?<!\w)__(?!\s)(?<lowStrong>[^_]{1,999})(?<!\s)__(?!\w)/,
    /~~(?<struck>[^~]{1,999})~~/,
    /(?<lineBreak><br ?\/?>)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function link(address, children) {
  return element("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, children);
}

function span(match, depth) {
  const found = match.groups;
  const inside = (text) => spans(text, depth + 1);
  if (found.code) return element("code", {}, [found.code]);
  if (found.formula) return element("span", { className: "formula" }, [found.formula]);
  if (found.escaped) return found.escaped;
  if (found.bare) return link(found.bare, [found.bare]);
  if (found.struck) return element("del", {}, inside(found.struck));
  if (found.lineBreak) return element("br");
  if (found.em ?? found.lowEm) return element("em", {}, inside(found.em ?? found.lowEm));
  if (found.strong ?? found.lowStrong) return element("strong", {}, inside(found.strong ?? found.lowStrong));
  if (!SAFE_ADDRESS.test(found.address)) return match[0];
  // An address in the label must not become a link inside the link.
  return link(found.address, found.label.includes("://") ? [found.label] : inside(found.label || found.address));
}

function spans(text, depth) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(done, match.index), span(match, depth));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)].filter((node) => node !== "");
}

const indentOf = (line) => line.search(/[^ ]|$/);
const outdented = (line, columns) => line.slice(Math.min(columns, indentOf(line)));
const isBlank = (line) => line.trim() === "";
const alignmentOf = (rule) => (!rule.endsWith(":") ? "" : rule.startsWith(":") ? "center" : "end");

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// Each method takes the lines of one block.
class BlockReader {
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
    this.at = 0;
  }

  get line() {
    return this.lines[this.at];
  }

  takeWhile(belongs) {
    const first = this.at;
    while (this.at < this.lines.length && belongs(this.line)) ++this.at;
    return this.lines.slice(first, this.at);
  }

  blocks() {
    const nodes = [];
    for (this.takeWhile(isBlank); this.at < this.lines.length; this.takeWhile(isBlank)) {
      nodes.push((this.opening() ?? this.paragraph).call(this));
    }
    return nodes;
  }

  // The method for the block that begins at this line, unless that is a paragraph.
  opening() {
    if (this.depth > DEEPEST) return null;
    if (FENCE.test(this.line)) return this.code;
    if (HEADING.test(this.line)) return this.heading;
    if (RULE.test(this.line)) return this.rule;
    if (QUOTE.test(this.line)) return this.quote;
    if (ITEM.test(this.line)) return this.list;
    const next = this.lines[this.at + 1] ?? "";
    const isTable = this.line.includes("|") && next.includes("|") && cellsOf(next).every((c) => TABLE_RULE.test(c));
    return isTable ? this.table : null;
  }

  nested(lines) {
    return new BlockReader(lines, this.depth + 1).blocks();
  }

  paragraph() {
    const lines = this.takeWhile((line) => !isBlank(line) && !this.opening());
    return element("p", {}, spans(lines.map((line) => line.trim()).join("\n"), 0));
  }

  heading() {
    const [, marks, text] = HEADING.exec(this.lines[this.at++]);
    return element(`h${Math.min(marks.length + 1, 6)}`, {}, spans(text, 0));
  }

  rule() {
    ++this.at;
    return element("hr");
  }

  // A block that is still open runs to the end of the text.
  code() {
    const [, indent, fence, language] = FENCE.exec(this.lines[this.at++]);
    const lines = this.takeWhile((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
    ++this.at;
    const text = lines.map((line) => outdented(line, indent.length)).join("\n");
    return element("figure", {}, [
      element("figcaption", {}, [element("span", {}, [language]), copyButton("Copy code", () => text)]),
      element("pre", {}, [element("code", {}, [text])]),
    ]);
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line));
    return element("blockquote", {}, this.nested(lines.map((line) => line.replace(QUOTE, ""))));
  }

  list() {
    const [, , start] = ITEM.exec(this.line);
    const list = start ? element("ol", { start: Number(start) }) : element("ul");
    while (this.at < this.lines.length && this.opening() === this.list) {
      const [marker, indent, number] = ITEM.exec(this.line);
      if (!number !== !start) break;
      const first = this.lines[this.at++].slice(marker.length);
      // Models often indent an item's lines by less than its marker's width.
      const rest = this.takeWhile((line) => isBlank(line) || indentOf(line) > indent.length + 1);
      list.append(element("li", {}, this.nested([first, ...rest.map((line) => outdented(line, marker.length))])));
    }
    return list;
  }

  table() {
    const head = this.lines[this.at++];
    const aligned = cellsOf(this.lines[this.at++]).map(alignmentOf);
    const row = (tag, line) =>
      element("tr", {}, cellsOf(line).map((cell, i) => element(tag, { className: aligned[i] ?? "" }, spans(cell, 0))));
    const body = this.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
    const table = element("table", {}, [element("thead", {}, [row("th", head)]), element("tbody", {}, body)]);
    return element("div", { className: "table" }, [table]);
  }
}

export function markdown(text) {
  return new BlockReader(text.split(/\r?\n/), 0).blocks();
}
