// Edit a request, send it again, and compare the two responses.

import { get, send } from './api.js';
import { fill, h } from './dom.js';
import { bytes, duration } from './format.js';
import { messageView } from './message.js';
import { decode, encode, isBinary, textOf } from './pretty.js';
import { destination, statusTag } from './record.js';
import { badge, button, loading, messageOf } from './widgets.js';

/** @typedef {import('./api.js').Types} Types */

/**
 * @param {string} title
 * @param {Types['Record']} record
 */
async function response(title, record) {
  const about = [`record ${record.id}`, record.status && bytes(record.response_size ?? 0), record.status && duration(record.duration_ms)];
  return [
    h('h2', {}, title, ' ', statusTag(record), record.verdict !== 'allowed' && badge(record.verdict), h('span', { class: 'muted' }, about.filter(Boolean).join(' · '))),
    await messageView(record, 'response', 'Pretty').catch((error) => h('p', { class: 'problem' }, messageOf(error))),
  ];
}

/**
 * Gives each line of the message in an element a box of its own.
 * @param {HTMLElement} side
 */
function lines(side) {
  const message = side.querySelector('pre');
  if (message && !message.querySelector('.line')) {
    const boxes = [h('span', { class: 'line' })];
    for (const node of [...message.childNodes]) {
      const [first = '', ...more] = node instanceof Text ? node.data.split(/\r?\n/) : [];
      boxes.at(-1)?.append(node instanceof Text ? first : node);
      for (const text of more) boxes.push(h('span', { class: 'line' }, text));
    }
    fill(message, boxes);
  }
  return [...side.querySelectorAll('.line')];
}

/**
 * Marks the lines that only one of two responses has.
 * @param {HTMLElement} left
 * @param {HTMLElement} right
 */
function markDifferences(left, right) {
  for (const [own, other] of /** @type {const} */ ([[left, right], [right, left]])) {
    const theirs = new Set(lines(other).map((line) => line.textContent));
    for (const line of lines(own)) line.classList.toggle('differs', theirs.size > 0 && !theirs.has(line.textContent));
  }
}

/**
 * Names only what was edited, because a text box cannot hold every byte: what is
 * left alone goes out as it was recorded.
 * @param {Uint8Array} recordedBody
 * @param {HTMLTextAreaElement} head
 * @param {HTMLTextAreaElement} body
 * @returns {Types['Replay']}
 */
function changes(recordedBody, head, body) {
  const edited = (/** @type {HTMLTextAreaElement} */ box) => box.value !== box.dataset.recorded;
  const text = textOf(recordedBody).includes('\r\n') ? body.value.replaceAll('\n', '\r\n') : body.value;
  if (!edited(head)) return edited(body) ? { body: text } : {};
  const utf8 = new TextEncoder();
  const start = utf8.encode(`${head.value.trim().replaceAll('\n', '\r\n')}\r\n\r\n`);
  return { raw: encode(new Uint8Array([...start, ...(edited(body) ? utf8.encode(text) : recordedBody)])) };
}

/**
 * @param {string} label
 * @param {string} text
 * @param {import('./dom.js').Attributes} attributes
 */
function editor(label, text, attributes = {}) {
  const box = h('textarea', { 'aria-label': label, spellcheck: 'false', autocapitalize: 'off', ...attributes });
  box.value = text;
  box.dataset.recorded = box.value;
  return box;
}

/**
 * @param {Types['Record']} record
 * @param {AbortSignal} signal
 */
export async function openReplay(record, signal) {
  /** @type {Types['Message']} */
  const request = await get(`/traffic/${record.id}/message`, { part: 'request' }, signal);
  const recordedBody = decode(request.body);
  const binary = isBinary(recordedBody);
  const head = editor('Request line and headers', textOf(decode(request.head)).trimEnd(), { autofocus: true });
  const body = editor('Body', binary ? '' : textOf(recordedBody),
    { placeholder: binary ? `${bytes(recordedBody.length)} of binary data, sent as recorded unless you type here` : 'No body' });
  const original = h('section', { 'aria-label': 'Original response' }, await response('Original response', record));
  const result = h('section', { 'aria-label': 'Replayed response', 'aria-live': 'polite' },
    h('h2', {}, 'Replayed response'), h('p', { class: 'muted' }, 'Send the request to compare. It goes out once, under the policy, and is recorded.'));

  const go = button('Send', async () => {
    fill(result, loading());
    try {
      fill(result, await response('Replayed response', await send('POST', '/traffic/replay', { id: record.id, ...changes(recordedBody, head, body) })));
    } catch (error) {
      fill(result, h('h2', {}, 'The replay failed'), h('p', { class: 'problem' }, messageOf(error)));
    }
    markDifferences(original, result);
  }, { class: 'primary', title: 'Ctrl+Enter' });

  const dialog = h('dialog', {
    class: 'replay', 'aria-label': 'Edit and replay', onclose: () => dialog.remove(),
    onkeydown: (/** @type {KeyboardEvent} */ event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && go.click(),
  },
  h('header', {}, h('h1', {}, 'Replay to ', h('b', {}, `${record.tls ? 'https' : 'http'}://${destination(record)}`)), go, button('Close', () => dialog.close())),
  request.cut && h('p', { class: 'banner' }, 'Only the start of this request\'s body was kept.'),
  h('div', { class: 'pair' }, h('label', {}, 'Request line and headers', head), h('label', {}, 'Body', body)),
  h('div', { class: 'pair' }, original, result));
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener('abort', () => dialog.close());
}
