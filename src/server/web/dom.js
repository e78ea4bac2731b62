// Everything on the page is built from nodes. A string is always text, never HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// `tone` is good, busy or bad.
export function setBadge(node, text, tone) {
  if (node.textContent !== text) node.textContent = text; // a screen reader speaks each change
  node.classList.add("badge");
  node.dataset.tone = tone;
  return node;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that came over plain HTTP from another machine has only the older way.
  const holder = element("textarea", { value: text, readOnly: true });
  document.body.append(holder);
  holder.select();
  const copied = document.execCommand("copy");
  holder.remove();
  if (!copied) throw new Error("the browser refused to copy");
}

export function copyButton(getText) {
  const button = element("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    button.textContent = await copy(getText()).then(() => "Copied", () => "Could not copy");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}
