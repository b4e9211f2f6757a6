// The stream of server-sent events: reconnecting, and finding out why it failed.

import { HttpError, makeUrl, requestJson } from "./api.js";

const EVENT_TIMEOUT_MS = 8000;
const RETRY_INTERVAL_MS = 1000;

/** Call `onCell` with each summary of the cell, and `onError` after each failed connection. */
export function watchCell(onCell, onError) {
  let events = null;
  let timer = null;

  function closeStream() {
    events?.close();
    events = null;
    clearTimeout(timer);
  }

  /** EventSource does not expose the HTTP status, so an ordinary request determines the cause. */
  async function handleFailure() {
    closeStream();
    onError(null);
    const error = await requestJson(makeUrl("cell")).then(() => null, (reason) => reason);
    if (events) return;
    if (error) onError(error);
    clearTimeout(timer);
    const isRefused = error instanceof HttpError;
    timer = setTimeout(openStream, isRefused ? 3 * RETRY_INTERVAL_MS : RETRY_INTERVAL_MS);
  }

  function restartTimeout() {
    clearTimeout(timer);
    timer = setTimeout(handleFailure, EVENT_TIMEOUT_MS);
  }

  /** A hidden tab holds no stream, since a browser allows only six connections to one server. */
  function openStream() {
    closeStream();
    if (document.hidden) return;
    events = new EventSource("/api/v1/events");
    events.onerror = handleFailure;
    events.onmessage = ({ data }) => {
      restartTimeout();
      onCell(JSON.parse(data));
    };
    restartTimeout();
  }

  document.addEventListener("visibilitychange", openStream);
  openStream();
}
