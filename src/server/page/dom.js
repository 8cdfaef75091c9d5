export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes. Nothing on this page makes HTML from a string.
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

// Leaves the children that have not changed in place, and with them the reader's selection, focus and scrolling.
export function updateChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, index) => {
    if (!old[index]) parent.append(child);
    else if (!old[index].isEqualNode(child)) old[index].replaceWith(child);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}

// Browsers keep the clipboard API from plain HTTP pages on other machines, which is how a home server is often reached.
export function copyButton(label, readText) {
  const button = element("button", { className: "quiet", ariaLabel: label }, ["Copy"]);
  button.onclick = () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", readText());
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.removeEventListener("copy", fill);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}
