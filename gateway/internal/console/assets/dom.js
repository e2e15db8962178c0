// Every element of the console is made here, and strings only ever become text nodes.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => void)>} Attributes */

const unseen = /[^\P{Cc}\t\n\r]|\r(?!\n)|[\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

/**
 * Spells out the characters that would hide or reorder the text around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(unseen, (c) => {
    const code = c.charCodeAt(0);
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u${code.toString(16).padStart(4, '0')}`;
  });
}

/**
 * Replaces the children of an element. Absent children are left out.
 * @template {Element} E
 * @param {E} element
 * @param {...(Child | Child[])} children
 */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat()) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(visible(String(child)));
  }
  element.replaceChildren(fragment);
  return element;
}

/**
 * Makes an element. An attribute such as `onclick` adds a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, ...children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Calls a handler for each single-key shortcut until the signal ends.
 * @param {Record<string, () => unknown>} handlers
 * @param {AbortSignal} [signal]
 * @param {(focused: Element | null) => boolean} applies
 */
export function shortcuts(handlers, signal, applies = () => true) {
  document.addEventListener('keydown', (event) => {
    const typing = event.target instanceof Element && event.target.matches('input, textarea, select');
    if (typing || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector('dialog[open]') || !Object.hasOwn(handlers, event.key) || !applies(document.activeElement)) return;
    event.preventDefault();
    handlers[event.key]?.();
  }, { signal });
}
