// Views are built afresh from each answer, and then patched into the page, so focus and selection survive an update.
// Text only ever becomes a text node or an attribute's value: nothing here parses markup.

const SVG = new Set(["svg", "path", "line"]);

/** `kind` is a tag with classes, as in "p.muted.small". `vars` are CSS variables, `figure` is a chart's, and `act` a button's. */
export function h(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { vars = {}, figure, act, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) if (isShown(value)) node.setAttribute(name, value);
  for (const [name, value] of Object.entries(vars)) node.style.setProperty(`--${name}`, value);
  Object.assign(node, { figure, act });
  node.append(...children.flat(Infinity).filter(isShown));
  return node;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** A node that is moved loses the focus, so it is given back. If its row has gone, the row's list takes it. */
export function render(root, children) {
  const focused = document.activeElement;
  const around = focused?.closest("section[tabindex]");
  patch(root, children);
  if (!focused || focused === document.activeElement) return;
  const heir = [focused, around, root].find((node) => node?.isConnected);
  heir.focus({ preventScroll: true });
}

/** What has an `id` or a `data-key` stays the same node wherever it moves. All else goes by its place. */
const identity = (node) => node.id || node.dataset?.key;

function patch(parent, children) {
  const wanted = children.flat(Infinity).filter(isShown);
  const identities = new Set(wanted.map(identity));
  const known = new Map();
  for (const old of [...parent.children].filter(identity))
    if (identities.has(identity(old))) known.set(identity(old), old);
    else old.remove();
  wanted.forEach((node, place) => {
    const here = parent.childNodes[place] ?? null;
    const old = identity(node) ? known.get(identity(node)) : here && !identity(here) ? here : null;
    known.delete(identity(node));
    if (old !== here || !old) parent.insertBefore(old ?? node, here);
    if (old && old.nodeName === node.nodeName && !old.figure === !node.figure) update(old, node);
    else old?.replaceWith(node);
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
    old.act = node.act;
    patch(old, [...node.childNodes]);
    const isBeingEdited = old === document.activeElement;
    if (old.matches("[data-choice]") && !isBeingEdited) old.value = value;
  }
}
