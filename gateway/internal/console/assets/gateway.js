// Whether the gateway answers, and its policy, kept fresh for every page.

import { get, pause, Refusal } from './api.js';

class Gateway extends EventTarget {
  /** @type {'connecting' | 'connected' | 'offline' | 'locked'} */
  state = 'connecting';

  /** @type {import('./api.js').Types['Egress']} */
  policy = { rules: [], unresolved: [], running: false, audit: false };

  #asked = 0;

  /** Fires `state` and, if the gateway answered, `policy`. */
  async refresh() {
    const turn = ++this.#asked;
    const answer = await get('/egress', {}, AbortSignal.timeout(30e3)).catch((error) => error);
    if (turn !== this.#asked) return;
    if (answer instanceof Error) {
      this.state = answer instanceof Refusal && answer.status === 401 ? 'locked' : 'offline';
    } else {
      this.state = 'connected';
      this.policy = answer;
      this.dispatchEvent(new Event('policy'));
    }
    this.dispatchEvent(new Event('state'));
  }

  /** Asks less often the longer an answer takes, as with a very large policy. */
  async poll() {
    for (;;) {
      const start = performance.now();
      if (this.state === 'connecting' || (this.state !== 'locked' && !document.hidden)) await this.refresh();
      await pause(Math.min(30e3, 2000 + 5 * (performance.now() - start)));
    }
  }
}

export const gateway = new Gateway();
