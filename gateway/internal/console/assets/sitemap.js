// The Sitemap page: a tree that loads as it opens, and the requests of one entry.

import { get } from './api.js';
import { fill, h } from './dom.js';
import { bytes, clock, count, hostPort, number } from './format.js';
import { destination, statusTag, target } from './record.js';
import { link, update } from './route.js';
import { aborted, button, empty, later, messageOf, table, toast } from './widgets.js';

/** @typedef {import('./api.js').Types} Types */

const pageSize = 200;
const shownRequests = 100;

/** @param {Types['SitemapEntry']} entry */
function label({ kind, label: text, tls, port }) {
  if (kind === 'DOMAIN') return `${tls ? 'https' : 'http'}://${hostPort(text, port === (tls ? 443 : 80) ? 0 : port)}`;
  return kind === 'DIRECTORY' && !text.endsWith('/') ? `${text}/` : text;
}

/** @param {Types['SitemapDetail']} detail */
function requestsView({ entry, requests }) {
  const rows = (requests ?? []).map((r) => [
    clock(r.time), statusTag(r), r.method,
    h('a', { href: link('traffic', { id: r.id }) }, target(r).slice(0, 300) || '/'), r.status ? bytes(r.response_size ?? 0) : '',
  ]);
  return [
    h('h1', {}, label(entry)),
    h('p', { class: 'muted' }, `${count(entry.count, 'request')} to ${destination(entry.request)}`, entry.count > rows.length && `; these are the newest ${rows.length}`),
    table(['Time', 'Status', 'Method', 'Path', 'Size#'], rows),
  ];
}

/** @type {import('./main.js').Page} */
export function sitemapPage(root, signal) {
  const tree = h('ul', { role: 'tree', 'aria-label': 'Sitemap' });
  const side = h('aside', { class: 'requests', 'aria-label': 'Requests' });
  const item = (/** @type {number} */ id) => document.getElementById(`entry-${id}`);
  /** @type {Set<number>} the branches to open again after a refresh */
  const opened = new Set();
  const failed = (/** @type {unknown} */ error) => aborted(error) || toast(messageOf(error), 'failure');

  /**
   * @param {HTMLElement} list
   * @param {number} parent
   */
  async function loadInto(list, parent, page = 1) {
    /** @type {Types['Sitemap']} */
    const { entries, total, has_more: hasMore } = await get('/sitemap', { parent, page, page_size: pageSize }, signal);
    list.append(...(entries ?? []).map(node));
    await Promise.all((entries ?? []).filter(({ id }) => opened.has(id)).map(({ id }) => expand(list.querySelector(`#entry-${id}`), true)));
    if (!hasMore) return;
    const more = h('li', { role: 'none' }, button(`Show more (${number(total - page * pageSize)} left)`, async () => {
      await loadInto(list, parent, page + 1);
      more.remove();
    }, { class: 'link' }));
    list.append(more);
  }

  /** @param {Types['SitemapEntry']} entry */
  function node(entry) {
    const leaf = entry.kind.startsWith('REQUEST');
    const element = h('li', { role: 'treeitem', id: `entry-${entry.id}`, 'data-id': entry.id, tabindex: -1, 'aria-expanded': entry.has_descendants && 'false' },
      h('div', { class: `node ${entry.kind.toLowerCase()}`, onclick: () => choose(element, element.ariaExpanded === 'false' || element.ariaSelected !== 'true') },
        h('span', { class: 'label' }, label(entry).slice(0, 200)),
        leaf && h('span', { class: 'muted' }, entry.request.method), leaf && statusTag(entry.request),
        h('span', { class: 'tally' }, number(entry.count))));
    return element;
  }

  /**
   * @param {Element | null} element
   * @param {boolean} open
   */
  async function expand(element, open) {
    if (!element?.ariaExpanded) return;
    const id = Number(element.getAttribute('data-id'));
    element.ariaExpanded = String(open);
    opened[open ? 'add' : 'delete'](id);
    if (!open || element.querySelector('ul')) return;
    const group = element.appendChild(h('ul', { role: 'group' }));
    await loadInto(group, id).catch((error) => {
      group.remove();
      element.ariaExpanded = 'false';
      failed(error);
    });
  }

  /**
   * @param {Element | null | undefined} element
   * @param {boolean} [open]
   */
  function choose(element, open) {
    if (!(element instanceof HTMLElement)) return;
    element.focus({ preventScroll: true });
    element.firstElementChild?.scrollIntoView({ block: 'nearest' });
    update({ entry: element.dataset.id }, 'replace');
    if (open !== undefined) void expand(element, open);
  }

  tree.addEventListener('keydown', (event) => {
    const items = [...tree.querySelectorAll('[role=treeitem]')].filter((i) => !i.parentElement?.closest('[aria-expanded=false]'));
    const at = items.findIndex((i) => i === event.target);
    const here = items[at];
    if (!here) return;
    const open = here.ariaExpanded === 'true';
    const action = new Map([
      ['ArrowDown', () => choose(items[at + 1])], ['ArrowUp', () => choose(items[at - 1])],
      ['Home', () => choose(items[0])], ['End', () => choose(items.at(-1))], ['Enter', () => choose(here, !open)],
      ['ArrowRight', () => (open ? choose(items[at + 1]) : choose(here, true))],
      ['ArrowLeft', () => (open ? choose(here, false) : choose(here.parentElement?.closest('[role=treeitem]')))],
    ]).get(event.key);
    if (action) event.preventDefault();
    action?.();
  });

  /** @param {number} id */
  async function reveal(id) {
    if (item(id)) return;
    /** @type {Types['SitemapDetail']} */
    const { entry } = await get(`/sitemap/${id}`, { limit: 1 }, signal);
    if (!entry.parent) return;
    await reveal(entry.parent);
    await expand(item(entry.parent), true);
  }

  let chosen = 0;
  async function mark() {
    const id = chosen;
    if (id) await reveal(id).catch(() => {});
    if (id !== chosen) return;
    const current = item(id) ?? tree.firstElementChild;
    for (const element of tree.querySelectorAll('li[role=treeitem]')) {
      element.ariaSelected = String(element === item(id));
      element.setAttribute('tabindex', element === current ? '0' : '-1');
    }
  }

  const reload = () => later(root, async () => {
    await loadInto(fill(tree), 0);
    if (tree.childElementCount === 0) return empty('The sitemap is empty', 'It grows with each HTTP request that the gateway lets through.', h('br'), button('Refresh', reload));
    requestAnimationFrame(() => void mark());
    return h('div', { class: 'sitemap' }, h('div', { class: 'tree' }, h('header', {}, h('h1', {}, 'Sitemap'), button('Refresh', reload)), tree), side);
  });
  reload();

  return (params) => {
    const id = (chosen = Number(params.get('entry')) || 0);
    fill(side, id
      ? later(h('div'), async () => requestsView(await get(`/sitemap/${id}`, { limit: shownRequests }, signal)))
      : empty('Choose an entry', 'Its newest requests are listed here.'));
    if (tree.isConnected) void mark();
  };
}
