// The page of one application.

import { fetchJson, poll, sendRequest, setError } from "./api.js";
import { createTaskGrid, createTimeline } from "./charts.js";
import {
  createBadge, createCard, createElapsedTime, createProgressBar, createTable, createTimestamp, formatBytes,
  formatDuration, formatNumber, formatState, getDisplayState, h, renderIfChanged,
} from "./components.js";
import { createLogViewer } from "./logs.js";

const LOG_STATUS_LABELS = { NOT_START: "None yet", RUNNING: "Arriving", SUCCEEDED: "Stored" };

function createKillButton(app) {
  async function killApplication() {
    dialog.close();
    try {
      const body = JSON.stringify({ state: "KILLED" });
      await sendRequest(`/ws/v1/cluster/apps/${app.id}/state`, { method: "PUT", body });
      setError("kill", null);
    } catch (error) {
      setError("kill", error.message);
    }
  }
  const dialog = h("dialog", { onclose: () => dialog.remove() },
    h("h2", `Kill ${app.name}?`), h("p", "Its containers are stopped. Its record and its logs are kept."),
    h("div.actions", h("button", { onclick: () => dialog.close() }, "Cancel"),
      h("button.danger", { id: "confirm", onclick: killApplication }, "Kill")));
  const showDialog = () => document.body.appendChild(dialog).showModal();
  const properties = { id: "kill", disabled: app.killing, onclick: showDialog };
  return h("button.danger", properties, app.killing ? "Killing…" : "Kill");
}

function createHeading(app) {
  const link = { id: "page", href: app.page, title: app.tracking_url, target: "_blank", rel: "noopener noreferrer" };
  return [
    h("div", h("h1", app.name), h("div.id", app.id, app.resource !== app.name && ` · ${app.resource}`)),
    createBadge(getDisplayState(app)),
    h("div.actions", app.page && h("a.button", link, "Master's page ↗"), !app.ended && createKillButton(app)),
  ];
}

function createSummary(app) {
  const fields = {
    Progress: createProgressBar(app),
    Queue: h("a", { href: `/cluster?queue=${encodeURIComponent(app.queue)}` }, app.queue),
    Priority: app.priority || null,
    Type: [app.type, app.tags.map((tag) => h("span.tag", tag))],
    User: app.user,
    Started: createTimestamp(app.start_time),
    Duration: createElapsedTime(app.start_time, app.finish_time),
    Expires: !app.ended && app.expire_time && createTimestamp(app.expire_time),
    Containers: !app.ended && formatNumber(app.containers),
    Memory: app.memory_bytes && formatBytes(app.memory_bytes),
    "Peak memory": app.peak_memory_bytes && formatBytes(app.peak_memory_bytes),
    "CPU time": app.cpu_seconds && formatDuration(1000 * app.cpu_seconds),
    Logs: LOG_STATUS_LABELS[app.log_status] ?? formatState(app.log_status),
  };
  return Object.entries(fields).map(([name, value]) => value && h("div", h("dt", name), h("dd", value)));
}

function createDiagnostics(app, onSelectLabel) {
  const createFailure = (failure) => {
    const label = `${failure.task}/${failure.index}`;
    const button = h("button.link", { onclick: () => onSelectLabel(label) }, label);
    return h("details",
      h("summary", button, ` failed with exit status ${failure.exitStatus}`), h("pre", failure.diagnostics));
  };
  const previousAttempts = app.attempts.filter((attempt) => attempt.diagnostics && attempt.number !== app.attempt);
  const sections = [
    [app.diagnostics, app.log_diagnostics].map((text) => text && h("pre", text)),
    app.failures.map(createFailure),
    previousAttempts.map((attempt) => h("details",
      h("summary", `Attempt ${attempt.number}`, attempt.node && ` on ${attempt.node}`), h("pre", attempt.diagnostics))),
  ].flat().filter(Boolean);
  return sections.length > 0 && createCard("Diagnostics", sections);
}

function createContainerBadge({ state, exit_status: exitStatus }) {
  if (state !== "COMPLETE") return createBadge(state);
  if (exitStatus === null) return createBadge("STOPPED", "Lost");
  return createBadge(exitStatus < 0 ? "STOPPED" : exitStatus ? "FAILED" : "SUCCEEDED", `Exit ${exitStatus}`);
}

function createContainerRow(container, isSelected, onclick) {
  return h(isSelected ? "tr.selected" : "tr", { onclick, title: container.diagnostics || container.id },
    h("td", h("button.link", container.master ? "master" : container.label ?? "container"),
      h("div.id", `…${container.id.split("_").slice(-2).join("_")} ${container.node ?? ""}`)),
    h("td.tight", createContainerBadge(container)));
}

export function showApplicationPage(main, applicationId) {
  const [heading, summary] = [h("div.heading"), h("dl.card.facts")];
  const [diagnostics, timeline, tasks, containerList] =
    ["diagnostics", "timeline", "tasks", "containers"].map((id) => h("div", { id }));
  const viewer = createLogViewer();
  const logSection = h("section.card.flush", { hidden: true }, h("div.split", containerList, viewer.element));
  main.append(heading, summary, diagnostics, timeline, tasks, logSection);
  let app = null;
  let labelFilter = "";
  let selectedContainerId = null;
  let listing = null;

  function selectContainer(containerId) {
    selectedContainerId = containerId;
    viewer.openContainer(containerId);
    renderContainers();
  }

  function renderContainers() {
    const { containers, total } = listing;
    if (!selectedContainerId && containers.length) return selectContainer(containers[0].id);
    logSection.hidden = !total && !labelFilter;
    const rows = containers.map(({ id, label, state, exit_status }) => [id, label, state, exit_status]);
    renderIfChanged(containerList, [rows, selectedContainerId, total, labelFilter], () => [
      h("div.tools", h("h2", labelFilter || "Containers"),
        h("span.note", rows.length < total && `${rows.length} of `, formatNumber(total)),
        labelFilter && h("button", { onclick: () => setLabelFilter("") }, "Show all")),
      createTable([], containers.map((container) =>
        createContainerRow(container, container.id === selectedContainerId, () => selectContainer(container.id)))),
    ]);
  }

  async function refreshContainers() {
    const label = labelFilter;
    const response = await fetchJson(`/ui/apps/${applicationId}/containers?label=${encodeURIComponent(label)}`);
    if (label !== labelFilter) return; // the filter changed during the request
    listing = response;
    const scrollTop = containerList.querySelector(".scroll")?.scrollTop ?? 0;
    renderContainers();
    containerList.querySelector(".scroll").scrollTop = scrollTop;
  }

  async function setLabelFilter(label) {
    [labelFilter, selectedContainerId] = [label, null];
    await refreshContainers().then(() => setError("filter", null), (error) => setError("filter", error.message));
    logSection.scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  poll(async () => {
    app = await fetchJson(`/ui/apps/${applicationId}`);
    document.title = `${app.name} · kyarn`;
    renderIfChanged(heading, [app.name, getDisplayState(app), app.page, app.killing], () => createHeading(app));
    renderIfChanged(summary, app, () => createSummary(app));
    const attemptDiagnostics = app.attempts.map((attempt) => attempt.diagnostics);
    renderIfChanged(diagnostics, [app.diagnostics, app.log_diagnostics, app.failures, attemptDiagnostics], () =>
      createDiagnostics(app, setLabelFilter));
    renderIfChanged(timeline, [app.steps, app.attempts, app.ended || Date.now()], () =>
      createCard("Timeline", createTimeline(app, Date.now())));
    renderIfChanged(tasks, [app.tasks, app.running], () => app.tasks.length > 0 &&
      createCard("Tasks", app.tasks.map((task) => createTaskGrid(task, app.running, setLabelFilter))));
  });
  poll(async () => {
    const isFinal = app?.ended && !app.logs_pending;
    await refreshContainers();
    return !isFinal;
  }, 2000);
}
