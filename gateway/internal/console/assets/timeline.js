// The list of records. Only the rows in view exist.

import { fill, h } from './dom.js';
import { bytes, clock, count, dateTime, duration } from './format.js';
import { destination, kindTag, particulars, statusTag, verb } from './record.js';

/** @typedef {import('./api.js').Types['Record']} Rec */

// As .row in traffic.css.
const rowHeight = 28;
// Browsers cap an element's height, Firefox at about 17 million pixels.
export const maxRows = 500000;

const columns = ['Time', 'Kind', 'Verdict', 'Status', 'Method', 'Destination', 'Size', 'Took'];

/** @param {Rec} r */
function row(r) {
  const size = r.kind === 'http' ? r.status && r.response_size : r.bytes;
  const cells = [
    h('span', { title: dateTime(r.time) }, clock(r.time)),
    kindTag(r),
    h('span', { class: `verdict ${r.verdict}`, title: r.reason }, r.verdict),
    statusTag(r),
    verb(r),
    [r.replay_of && h('span', { class: 'badge plain' }, 'replay'), h('b', {}, destination(r)), particulars(r).slice(0, 400)],
    size ? bytes(size) : '',
    r.verdict !== 'denied' && r.duration_ms > 0 && duration(r.duration_ms),
  ];
  return h('div', { class: `row ${r.verdict}`, role: 'option', id: `record-${r.id}`, 'data-id': r.id },
    cells.map((cell, i) => h('span', { class: `c-${columns[i]?.toLowerCase()}` }, cell)));
}

export class Timeline {
  /** @type {import('./feed.js').Feed | undefined} */
  #feed;
  /** @type {WeakMap<Rec, HTMLElement>} */
  #made = new WeakMap();
  #length = 0;
  #unseen = 0;
  #selected = 0;
  #due = false;
  #onselect;

  #rows = h('div', { class: 'rows' });
  #extent = h('div', { class: 'extent' }, this.#rows);
  #newer = h('button', { class: 'newer primary', type: 'button', hidden: true, onclick: () => this.toNewest() });
  list = h('div', { class: 'scroller', role: 'listbox', 'aria-label': 'Records, newest first', tabindex: 0, onscroll: () => this.redraw() }, this.#extent);
  element = h('div', { class: 'timeline' },
    h('div', { class: 'row head', 'aria-hidden': 'true' }, columns.map((name) => h('span', { class: `c-${name.toLowerCase()}` }, name))),
    this.list, this.#newer);

  /** @param {(id: number) => void} onselect */
  constructor(onselect) {
    this.#onselect = onselect;
    // On press, not click: live traffic may move the row before the release.
    this.list.addEventListener('mousedown', (event) => {
      const id = event.button === 0 && event.target instanceof Element && event.target.closest('.row')?.getAttribute('data-id');
      if (id) onselect(Number(id));
    });
    new ResizeObserver(() => this.redraw()).observe(this.list);
  }

  /** @param {import('./feed.js').Feed} feed */
  show(feed) {
    this.#feed = feed;
    this.#length = feed.length;
    this.#unseen = 0;
    this.#extent.style.height = `${Math.min(feed.length, maxRows) * rowHeight}px`;
    this.list.scrollTop = (feed.indexOf(this.#selected) + 1) * rowHeight - this.list.clientHeight;
    this.redraw();
  }

  toNewest() {
    this.list.scrollTop = 0;
    this.redraw();
  }

  /** @param {number} id */
  select(id) {
    this.#selected = id;
    this.redraw();
  }

  /**
   * Moves the selection by some rows, or onto the first row in view.
   * @param {number} step
   */
  move(step) {
    const from = this.#feed?.indexOf(this.#selected) ?? -1;
    const index = from < 0 ? Math.ceil(this.list.scrollTop / rowHeight) : from + step;
    const record = index >= 0 && this.#feed?.at(index);
    if (!record) return;
    const top = index * rowHeight;
    this.list.scrollTop = Math.min(top, Math.max(this.list.scrollTop, top + rowHeight - this.list.clientHeight));
    this.#onselect(record.id);
  }

  redraw() {
    if (this.#due) return;
    this.#due = true;
    requestAnimationFrame(() => {
      this.#due = false;
      if (this.#feed) this.#draw(this.#feed);
    });
  }

  /** @param {import('./feed.js').Feed} feed */
  #draw(feed) {
    const length = Math.min(feed.length, maxRows);
    const added = Math.max(0, feed.length - this.#length);
    this.#length = feed.length;
    this.#extent.style.height = `${length * rowHeight}px`;
    // Whoever has scrolled down or opened a record is reading: keep the rows where they are.
    if (added && (this.list.scrollTop > 0 || this.#selected)) this.list.scrollTop += added * rowHeight;
    this.#unseen = Math.min(this.#unseen + added, Math.floor(this.list.scrollTop / rowHeight));
    this.#newer.hidden = this.#unseen === 0;
    if (this.#unseen) fill(this.#newer, `↑ ${count(this.#unseen, 'new record')}`);

    const first = Math.max(0, Math.floor(this.list.scrollTop / rowHeight) - 8);
    const last = Math.min(length, first + Math.ceil(this.list.clientHeight / rowHeight) + 16);
    const rows = [];
    this.list.removeAttribute('aria-activedescendant');
    for (let i = first; i < last; i++) {
      const record = feed.at(i);
      const element = record ? this.#made.get(record) ?? row(record) : h('div', { class: 'row pending' });
      if (record) this.#made.set(record, element);
      for (const [name, value] of Object.entries({ selected: record?.id === this.#selected, posinset: i + 1, setsize: length })) {
        if (element.getAttribute(`aria-${name}`) !== String(value)) element.setAttribute(`aria-${name}`, String(value));
      }
      if (record?.id === this.#selected) this.list.setAttribute('aria-activedescendant', element.id);
      rows.push(element);
    }
    this.#rows.style.top = `${first * rowHeight}px`;
    // Rows that stay are left in place, so that the browser lays out only the new ones.
    const wanted = new Set(/** @type {Element[]} */ (rows));
    for (const old of [...this.#rows.children]) if (!wanted.has(old)) old.remove();
    rows.forEach((element, i) => {
      if (this.#rows.children[i] !== element) this.#rows.insertBefore(element, this.#rows.children[i] ?? null);
    });
  }
}
