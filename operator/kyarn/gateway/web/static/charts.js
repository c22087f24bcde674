// The timeline of state transitions, and the grid of a task's instances.

import {
  createBadge, formatDuration, formatNumber, formatPercent, formatState, getDisplayState, getStateClass, h,
} from "./components.js";

const FINAL_STATES = ["FINISHED", "FAILED", "KILLED"];
const MAX_CELLS = 1200;
// In increasing order of precedence: a cell that represents several instances shows the highest state among them.
const INSTANCE_STATES = [
  { cssClass: "good", text: "succeeded" },
  { cssClass: "idle", text: "not run" },
  { cssClass: "dull", text: "stopped" },
  { cssClass: "running", text: "running" },
  { cssClass: "bad", text: "failed" },
];
const [SUCCEEDED, UNFINISHED, STOPPED, RUNNING, FAILED] = INSTANCE_STATES.keys();
const NOT_SELECTED = 255;

export function createTimeline(app, now) {
  const rows = [["Application", app], ...app.attempts.map((attempt) => [`Attempt ${attempt.number}`, attempt])]
    .filter(([, report]) => report.steps.length);
  const start = Math.min(...rows.map(([, report]) => report.steps[0].time));
  const end = Math.max(app.ended ? 0 : now, start + 1, ...rows.map(([, report]) => report.steps.at(-1).time));
  const totalMs = end - start;

  function createSpans(transitions) {
    return transitions.map(({ state, time }, index) => {
      if (FINAL_STATES.includes(state)) return null;
      const durationMs = (transitions[index + 1]?.time ?? end) - time;
      const style = { left: formatPercent((time - start) / totalMs), width: formatPercent(durationMs / totalMs) };
      const text = `${formatState(state)} ${formatDuration(durationMs)}`;
      return h(`div.span.${getStateClass(state)}`, { style, title: text }, durationMs > totalMs / 9 && text);
    });
  }

  return h("div.timeline",
    rows.map(([name, report]) =>
      [h("span", name), h("div.lane", createSpans(report.steps)), createBadge(getDisplayState(report))]),
    h("span"), h("div.axis", [0, 1, 2, 3, 4].map((quarter) => h("span", formatDuration((totalMs * quarter) / 4)))));
}

// Parses a list such as "1,4-6" into half-open ranges: [[1, 2], [4, 7]].
function parseIndexRanges(text) {
  return (text ? text.split(",") : []).map((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return [first, last + 1];
  });
}

// Returns the indexes that `task` runs, which for a rerun are a subset, and the state of each.
function computeInstanceStates(task, runningLabels) {
  const selectedRanges = task.indexes ? parseIndexRanges(String(task.indexes)) : [[0, task.total]];
  const indexCount = selectedRanges.reduce((maximum, [, end]) => Math.max(maximum, end), 0);
  const stateByIndex = new Uint8Array(indexCount).fill(NOT_SELECTED);
  for (const range of selectedRanges) stateByIndex.fill(SUCCEEDED, ...range);
  for (const range of parseIndexRanges(task.unfinishedIndexes)) stateByIndex.fill(UNFINISHED, ...range);
  for (const range of parseIndexRanges(task.stoppedIndexes)) stateByIndex.fill(STOPPED, ...range);
  for (const range of parseIndexRanges(task.failedIndexes)) stateByIndex.fill(FAILED, ...range);
  for (const label of runningLabels) {
    const [name, index] = label.split("/");
    if (name === task.name && stateByIndex[index] === UNFINISHED) stateByIndex[index] = RUNNING;
  }
  const indexes = Uint32Array.from(stateByIndex.keys())
    .filter((index) => stateByIndex[index] !== NOT_SELECTED).slice(0, task.total);
  return [indexes, Uint8Array.from(indexes, (index) => stateByIndex[index])];
}

// `onSelectLabel` is called with an instance's label, such as train/17.
export function createTaskGrid(task, runningLabels, onSelectLabel) {
  const unfinishedCount = task.total - task.succeeded - task.failed;
  const notRunCount = unfinishedCount - task.stopped - task.running;
  const countByState = [task.succeeded, notRunCount, task.stopped, task.running, task.failed];
  const legend = INSTANCE_STATES.map(({ cssClass, text }, state) =>
    countByState[state] > 0 && h("span.key", h(`i.${cssClass}`), `${formatNumber(countByState[state])} ${text}`));
  const heading = h("div.task-head", h("b", task.name), legend);
  const lacksIndexes = (unfinishedCount && !task.unfinishedIndexes) || (task.stopped && !task.stoppedIndexes) ||
    (task.failed && !task.failedIndexes);
  if (lacksIndexes || task.total > 1e7) {
    return h("div.task", heading, h("p.note", "The master has not said which instances these are."));
  }
  const [indexes, states] = computeInstanceStates(task, runningLabels);
  const instancesPerCell = Math.ceil(task.total / MAX_CELLS);
  const cells = [];
  for (let offset = 0; offset < task.total; offset += instancesPerCell) {
    const cellStates = states.subarray(offset, offset + instancesPerCell);
    const state = cellStates.reduce((a, b) => Math.max(a, b));
    const label = `${task.name}/${indexes[offset + cellStates.indexOf(state)]}`;
    const { cssClass, text } = INSTANCE_STATES[state];
    const [title, tabIndex] = [`${label}: ${text}`, state === FAILED ? 0 : -1];
    cells.push(h(`button.${cssClass}`, { title, ariaLabel: title, tabIndex, onclick: () => onSelectLabel(label) }));
  }
  return h("div.task", heading, h(task.total > 300 ? "div.grid.fine" : "div.grid", cells),
    instancesPerCell > 1 && h("p.note", `Each cell stands for ${instancesPerCell} instances.`));
}
