// How a record is put in words, wherever it is shown.

import { h } from './dom.js';
import { count, hostPort } from './format.js';

/** @typedef {import('./api.js').Types['Record']} Rec */

export const noHost = '(no valid host)';

export const kindNames = { http: 'HTTP', tunnel: 'Tunnel', raw: 'Out of band', dns: 'DNS' };

/** @param {Rec} r */
export const kindTag = (r) => h('span', { class: `kind ${r.kind}` }, r.websocket_messages ? 'WebSocket' : r.kind === 'http' && r.tls ? 'HTTPS' : kindNames[r.kind]);

/** @param {Rec} r */
export function destination(r) {
  const usual = r.kind === 'http' ? r.port === (r.tls ? 443 : 80) : r.kind !== 'tunnel';
  const host = hostPort(r.host ?? r.address ?? noHost, usual ? 0 : r.port);
  return r.addresses && r.addresses > 1 ? `${host} and ${count(r.addresses - 1, 'more address')}` : host;
}

/** @param {Rec} r */
export const verb = (r) => r.method ?? r.query_type ?? r.protocol?.toUpperCase() ?? '';

/** @param {Rec} r */
export const target = (r) => (r.path ?? '') + (r.query ? `?${r.query}` : '');

/**
 * What follows the destination in a one-line summary.
 * @param {Rec} r
 */
export function particulars(r) {
  if (r.kind === 'http') return target(r);
  const ports = r.kind === 'raw' ? r.port_ranges || String(r.port ?? '') : '';
  const parts = [
    ports && `${/[-,]/.test(ports) ? 'ports' : 'port'} ${ports}`,
    r.open_ports?.length && /[-,]/.test(ports) && `open ${r.open_ports.join(', ')}`,
    r.answers?.length && r.answers.join(', '),
    r.process,
  ].filter(Boolean);
  return parts.length ? ` · ${parts.join(' · ')}` : '';
}

/** @param {Rec} r */
export function statusTag(r) {
  if (r.status) return h('span', { class: `status s${Math.floor(r.status / 100)}` }, r.status);
  if (r.open) return h('span', { class: 'status s1' }, 'active');
  return h('span', { class: 'status s5', title: r.error }, r.error && r.verdict !== 'denied' && 'failed');
}

/**
 * The destination in the form that `egress check` takes.
 * @param {Rec} r
 */
export function checkable(r) {
  const host = r.host ?? r.address ?? '';
  if (r.kind === 'dns') return host;
  if (r.kind === 'http') return `${r.method} ${r.tls ? 'https' : 'http'}://${hostPort(host, r.port)}${r.path?.startsWith('/') ? r.path : ''}`;
  const port = r.port ?? parseInt(r.port_ranges ?? '', 10);
  return r.kind === 'tunnel' && r.port === 443 ? `https://${hostPort(host, port)}` : `${r.protocol ?? 'tcp'}://${hostPort(host, port)}`;
}
