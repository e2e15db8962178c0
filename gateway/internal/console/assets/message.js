// A request, a response or the messages of a WebSocket, shown as text.

import { get, Refusal } from './api.js';
import { fill, h } from './dom.js';
import { bytes, clock, count } from './format.js';
import { decode, hexDump, isBinary, prettyBody, prettyHead, textOf } from './pretty.js';
import { button } from './widgets.js';

/** @typedef {import('./api.js').Types} Types */
/** @typedef {'Pretty' | 'Raw' | 'Hex'} Mode */

// How much is drawn at first. Each "Show more" quadruples it.
const firstBytes = 32 << 10;
const firstFrames = 200;

/**
 * Raw and hex show the bytes of the wire; pretty shows them decoded.
 * @param {Types['Record']} record
 * @param {'request' | 'response'} part
 * @param {Mode} mode
 * @param {AbortSignal} [signal]
 */
export async function messageView(record, part, mode, signal) {
  /** @type {Types['Message']} */
  let message;
  try {
    message = await get(`/traffic/${record.id}/message`, { part, wire: mode === 'Pretty' ? '' : 'true' }, signal);
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
    const why = record.verdict === 'denied' ? 'The gateway denied the request, so the origin saw nothing.' : record.error;
    return h('p', { class: 'muted' }, (part === 'response' && why) || error.message);
  }
  const [head, body] = [decode(message.head), decode(message.body)];
  const element = h('div');
  const draw = (/** @type {number} */ limit) => fill(element,
    message.note && h('p', { class: 'banner' }, message.note),
    h('pre', { class: `message ${mode.toLowerCase()}`, tabindex: 0 }, render(head, body.subarray(0, limit), mode)),
    body.length > limit && button(`Show more (${bytes(limit)} of ${bytes(body.length)} shown)`, () => draw(limit * 4)));
  return draw(firstBytes);
}

/**
 * @param {Uint8Array} head
 * @param {Uint8Array} body
 * @param {Mode} mode
 */
function render(head, body, mode) {
  if (mode === 'Raw') return [textOf(head), textOf(body)];
  if (mode === 'Hex') {
    const whole = new Uint8Array(head.length + body.length);
    whole.set(head);
    whole.set(body, head.length);
    return [hexDump(whole)];
  }
  const content = isBinary(body) ? [h('span', { class: 'dump' }, hexDump(body))] : prettyBody(textOf(body), textOf(head));
  return [...prettyHead(textOf(head)), body.length > 0 && '\n', ...content];
}

/** @type {Record<number, string>} */
const opcodes = { 1: 'text', 2: 'binary', 8: 'close', 9: 'ping', 10: 'pong' };

/**
 * @param {Types['WebSocketMessage'][]} messages
 * @param {Mode} mode
 */
export function webSocketView(messages, mode) {
  const frame = (/** @type {Types['WebSocketMessage']} */ m) => {
    const data = decode(m.data).subarray(0, firstBytes);
    const hex = mode === 'Hex' || m.opcode !== 1;
    return h('div', { class: `frame ${m.from_client ? 'sent' : 'received'}` },
      h('div', { class: 'muted' }, h('b', {}, m.from_client ? '↑ sent' : '↓ received'),
        ` · ${clock(m.time)} · ${opcodes[m.opcode] ?? m.opcode} · ${bytes(m.size)}`, data.length < m.size && `, ${bytes(data.length)} shown`),
      data.length > 0 && h('pre', { class: hex ? 'hex' : '' }, hex ? hexDump(data) : textOf(data)));
  };
  const element = h('div');
  const draw = (/** @type {number} */ limit) => fill(element, messages.slice(0, limit).map(frame),
    messages.length > limit && button(`Show more (${count(messages.length - limit, 'message')} left)`, () => draw(limit * 4)));
  return draw(firstFrames);
}
