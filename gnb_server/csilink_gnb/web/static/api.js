// REST requests, and the cache of responses from which a paused page is drawn.

/** The gNB answered with an error. */
export class HttpError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** The gNB did not answer. */
export class NetworkError extends Error {}

const REQUEST_TIMEOUT_MS = 30_000;

export const getUePath = (id) => `ues/${encodeURIComponent(id)}`;

/** Null values of `query` are left out, and a list repeats its parameter. */
export function makeUrl(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((item) => [name, item]));
  return `/api/v1/${path}?${new URLSearchParams(pairs)}`;
}

export async function requestJson(url, method = "GET") {
  let response;
  let body;
  try {
    response = await fetch(url, { method, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    body = await response.text();
  } catch (cause) {
    throw new NetworkError("the gNB is unreachable", { cause });
  }
  if (response.ok) return body ? JSON.parse(body) : null;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new HttpError(response.status, isJson ? JSON.parse(body).detail : `HTTP status ${response.status}`);
}

const makeCacheKey = (url, version) => `${url} ${version}`;

/** The gNB's state at one time. Each URL is requested once, so a view can be redrawn unchanged. */
export class Snapshot {
  #responses = new Map();
  #previousResponses;

  /** `cell` is the cell's summary. Responses of `previous` are reused where they cannot change. */
  constructor(cell, previous = null) {
    this.cell = cell;
    this.#previousResponses = previous ? previous.#responses : new Map();
  }

  /** With a `version`, the response is known to stay the same for as long as that value does. */
  async getJson(path, query = {}, version = null) {
    const url = makeUrl(path, query);
    const key = makeCacheKey(url, version);
    if (!this.#responses.has(key)) {
      const isReusable = version !== null && this.#previousResponses.has(key);
      this.#responses.set(key, isReusable ? this.#previousResponses.get(key) : await requestJson(url));
    }
    return this.#responses.get(key);
  }

  /** Return the lists `field` of all pages, concatenated. */
  async getAllPages(path, field, version = null) {
    const items = [];
    let cursor = null;
    do {
      const page = await this.getJson(path, { cursor }, version);
      items.push(...page[field]);
      cursor = page.next;
    } while (cursor);
    return items;
  }

  /** Return each UE's latest summary. A paused page shows the same one when that UE is opened. */
  async getLatestRuns() {
    const summaries = await this.getAllPages("ues", "ues");
    for (const summary of summaries) {
      const url = makeUrl(getUePath(summary.id), { run: summary.run });
      this.#responses.set(makeCacheKey(url, null), summary);
    }
    return summaries;
  }

  /** Return the gNB's table of metrics, by name. */
  async getMetrics() {
    const { metrics } = await this.getJson("metrics", {}, "constant");
    return new Map(metrics.map((metric) => [metric.name, metric]));
  }

  /** Return a run's series. It ends where `summary` does, also if the run has grown since. */
  getSeries(summary, { start = null, end = null, ...query }) {
    const range = { start, end: Math.max(Math.min(end ?? Infinity, summary.next_slot), start ?? 0) };
    return this.getJson(`${getUePath(summary.id)}/series`, { run: summary.run, ...range, ...query }, "constant");
  }

  /** A version that changes whenever a run is added or deleted. */
  get runListVersion() {
    return `${this.cell.runs} ${this.cell.latest_run}`;
  }
}

/** Resolve to `{ rejection }`, the gNB's message, if it has no such data or refuses a parameter. */
export async function catchRejection(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error instanceof HttpError && [404, 422].includes(error.status)) return { rejection: error.message };
    throw error;
  }
}
