// The queue page: each queue's usage, compared with its guarantee and its maximum.

import { fetchJson, poll } from "./api.js";
import { createBadge, createCard, formatBytes, formatNumber, formatPercent, h, renderIfChanged } from "./components.js";

// Keyed by the CSS class of a bar's segment.
const LEGEND = { running: "used", borrowed: "used beyond the guarantee", wanted: "wanted", mark: "guarantee" };

const formatQuantity = (resource, value) =>
  (resource === "memory" ? formatBytes(value) : formatNumber(+value.toFixed(2)));

function createMeter(resource, queue, clusterResources) {
  const [used = 0, guaranteed = 0, max, demand = 0] =
    ["used", "guaranteed", "max", "demand"].map((field) => queue[field]?.[resource]);
  const scale = Math.max(max ?? clusterResources[resource] ?? 0, used, guaranteed) || 1;
  const createSegment = (cssClass, value) => h(`div.${cssClass}`, { style: { width: formatPercent(value / scale) } });
  const notes = [
    guaranteed > 0 && `${formatQuantity(resource, guaranteed)} guaranteed`,
    max !== undefined && `${formatQuantity(resource, max)} at most`,
    demand > 0 && `${formatQuantity(resource, demand)} wanted`,
  ];
  return h("div.meter",
    h("div.figures", h("span", h("b", formatQuantity(resource, used)), ` ${resource === "cpu" ? "CPU" : resource}`),
      h("span.note", notes.filter(Boolean).join(" · "))),
    h("div.bar",
      createSegment("wanted", used + demand),
      createSegment("borrowed", used),
      createSegment("running", queue.guaranteed ? Math.min(used, guaranteed) : used),
      guaranteed > 0 && createSegment("mark", guaranteed)));
}

function createQueueRow(queue, clusterResources) {
  const resources = new Set(["cpu", "memory", ...Object.keys({ ...queue.guaranteed, ...queue.max })]);
  const href = `/cluster?queue=${encodeURIComponent(queue.name)}`;
  return h("div.queue",
    h("div", { style: { paddingLeft: `${20 * queue.depth}px` } },
      h("b", queue.leaf ? h("a", { href }, queue.name) : queue.name), " ",
      queue.state !== "RUNNING" && createBadge(queue.state),
      h("div.note", `${queue.running} running · ${queue.waiting} waiting`)),
    h("div.meters",
      [...resources].map((resource) => createMeter(resource, queue, clusterResources)),
      queue.problems.map((message) => h("p.problem", message))));
}

export function showQueuesPage(main) {
  document.title = "Queues · kyarn";
  poll(async () => {
    const response = await fetchJson("/ui/queues");
    const { cluster: clusterResources, nodes: nodeCount, own: namespaceUsage, queues } = response;
    renderIfChanged(main, response, () => [
      createCard("This namespace", h("div.queue",
        h("div", h("b", "Cluster"), h("div.note", `${nodeCount} ${nodeCount === 1 ? "node" : "nodes"}`)),
        h("div.meters", ["cpu", "memory"].map((resource) =>
          createMeter(resource, { used: namespaceUsage, max: clusterResources }, clusterResources))))),
      createCard("Queues", queues.map((queue) => createQueueRow(queue, clusterResources)),
        h("div.task-head", Object.entries(LEGEND).map(([cssClass, text]) => h("span.key", h(`i.${cssClass}`), text)))),
    ]);
  }, 2000);
}
