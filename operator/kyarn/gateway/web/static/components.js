// DOM helpers and formatters. Strings always become text nodes: the content security policy forbids parsing markup.

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

// Creates an element, in the style of hyperscript: h("a.button", { href }, "text"). If the argument after `selector` is
// a plain object, it sets properties. Falsy children are omitted.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  element.append(...flattenChildren(children));
  return element;
}

const renderedDataByElement = new WeakMap();

// Replaces the children of `element` only if `data` has changed, which preserves text selection and scroll position.
export function renderIfChanged(element, data, createChildren) {
  const serializedData = JSON.stringify(data);
  if (renderedDataByElement.get(element) === serializedData) return;
  renderedDataByElement.set(element, serializedData);
  element.replaceChildren(...flattenChildren([createChildren()]));
}

export const createCard = (title, ...content) => h("section.card", h("h2", title), content);

export const createTable = (titles, rows) =>
  h("div.scroll", h("table", h("thead", h("tr", titles.map((title) => h("th", title)))), h("tbody", rows)));

export const formatPercent = (fraction) => `${100 * Math.min(Math.max(fraction, 0), 1)}%`;

export const formatNumber = (number) => number.toLocaleString("en-US");

export const formatState = (state) => state[0] + state.slice(1).toLowerCase().replaceAll("_", " ");

const CSS_CLASS_BY_STATE = {
  RUNNING: "running", FINISHING: "running", SUCCEEDED: "good", FINISHED: "good", FAILED: "bad", INVALID: "bad",
  KILLED: "dull", KILLING: "dull", STOPPED: "dull",
};

export const getStateClass = (state) => CSS_CLASS_BY_STATE[state] ?? "waiting";

export const createBadge = (state, text = formatState(state)) => h(`span.badge.${getStateClass(state)}`, text);

// The state is FINISHED even if the master reported a failure, so the final status is shown in its place.
export const getDisplayState = (app) =>
  (app.state === "FINISHED" && app.final_status !== "UNDEFINED" ? app.final_status : app.state);

export const createProgressBar = (app) =>
  h("div.progress", { title: `${Math.round(100 * app.progress)}%` },
    h(`div.${getStateClass(getDisplayState(app))}`, { style: { width: formatPercent(app.progress) } }));

export function formatDuration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(seconds)} s`;
}

// Without `finishTime`, the timer below updates the element every second.
export const createElapsedTime = (startTime, finishTime) =>
  h(finishTime ? "span" : "span.ticking", { startTime }, formatDuration((finishTime || Date.now()) - startTime));

setInterval(() => {
  for (const span of document.querySelectorAll(".ticking")) {
    span.textContent = formatDuration(Date.now() - span.startTime);
  }
}, 1000);

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

export const createTimestamp = (ms) => h("time", { title: new Date(ms).toISOString() }, TIME_FORMAT.format(ms));

export function formatBytes(byteCount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(byteCount, 1)) / 10), 5);
  return `${+(byteCount / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}
