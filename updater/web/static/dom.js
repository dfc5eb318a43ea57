// Views are built afresh from each answer, and then patched into the page, so focus and selection survive an update.
// Text only ever becomes a text node or an attribute's value: nothing here parses markup.

const SVG = new Set(["svg", "path", "line"]);

/** `kind` is a tag with classes, as in "p.muted.small". `vars` are CSS variables, and `figure` is a chart's. */
export function h(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { vars = {}, figure, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) if (isShown(value)) node.setAttribute(name, value);
  for (const [name, value] of Object.entries(vars)) node.style.setProperty(`--${name}`, value);
  node.figure = figure;
  node.append(...children.flat(Infinity).filter(isShown));
  return node;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

export function patch(parent, children) {
  const wanted = children.flat(Infinity).filter(isShown);
  const ids = new Set(wanted.map((node) => node.id));
  for (const old of [...parent.children]) if (old.id && !ids.has(old.id)) old.remove();
  wanted.forEach((node, place) => {
    const old = parent.childNodes[place];
    if (old && old.nodeName === node.nodeName && old.id === node.id && !old.figure === !node.figure) update(old, node);
    else if (old && !node.id && !old.id) old.replaceWith(node);
    else parent.insertBefore(node, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
  } else if (node.figure) {
    old.figure = node.figure;
    old.ariaLabel = node.ariaLabel;
  } else {
    for (const { name } of [...old.attributes]) if (!node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) {
      if (old.getAttribute(name) === value) continue;
      if (name === "style")
        old.style.cssText = value; // the policy forbids setting it as an attribute
      else old.setAttribute(name, value);
    }
    const value = node.value;
    patch(old, [...node.childNodes]);
    if (old.matches("input[data-choice], select") && old !== document.activeElement) old.value = value;
  }
}
