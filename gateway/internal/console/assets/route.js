// The view lives in the address: #/PAGE?NAME=VALUE.

/** @typedef {Record<string, string | number | undefined>} Params */

export function current() {
  const [, page = '', search = ''] = /^#\/([a-z]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, params: new URLSearchParams(search) };
}

/**
 * Encodes parameters, leaving out the empty ones.
 * @param {Params} params
 */
export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
  return given.length ? `?${new URLSearchParams(given)}` : '';
}

/**
 * @param {string} page
 * @param {Params} params
 */
export const link = (page, params = {}) => `#/${page}${query(params)}`;

/**
 * Changes some parameters of the current page.
 * @param {Params} changes
 * @param {'push' | 'replace'} entry whether Back undoes the change
 */
export function update(changes, entry = 'push') {
  const { page, params } = current();
  const hash = link(page, { ...Object.fromEntries(params), ...changes });
  if (hash === location.hash) return;
  if (entry === 'push') history.pushState(null, '', hash);
  else history.replaceState(null, '', hash);
  dispatchEvent(new HashChangeEvent('hashchange'));
}
