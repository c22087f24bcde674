// The application list. It keeps every application in memory and fetches only changes, so searching needs no request.

import { fetchJson, poll } from "./api.js";
import {
  createBadge, createElapsedTime, createProgressBar, createTable, createTimestamp, formatNumber, getDisplayState,
  getStateClass, h, renderIfChanged,
} from "./components.js";

const PAGE_SIZE = 100;
const COLUMN_TITLES = ["Application", "State", "Progress", "Queue", "Type", "User", "Started", "Duration"];
// Keyed by the CSS class of the state, which is also the value of the URL parameter `state`.
const GROUP_TITLES = {
  "": "All", running: "Running", waiting: "Waiting", good: "Succeeded", bad: "Failed", dull: "Killed",
};

const createRow = (app) =>
  h("tr",
    h("td.name", h("a", { href: `/cluster/app/${app.id}` }, app.name || app.id), h("div.id", app.id)),
    h("td", createBadge(getDisplayState(app))),
    h("td", createProgressBar(app)),
    h("td", app.queue),
    h("td", app.type, app.tags.map((tag) => h("span.tag", tag))),
    h("td", app.user),
    h("td.tight", createTimestamp(app.start_time)),
    h("td.tight", createElapsedTime(app.start_time, app.finish_time)));

export function showListPage(main) {
  document.title = "Applications · kyarn";
  const appsById = new Map();
  const filters = new URLSearchParams(location.search);
  let cursor = "";
  let sortedApps = [];
  let rowLimit = PAGE_SIZE;

  function setFilter(name, value) {
    if (value) filters.set(name, value);
    else filters.delete(name);
    rowLimit = PAGE_SIZE;
    renderPage();
    history.replaceState(null, "", filters.size ? `?${filters}` : location.pathname);
  }

  function showMoreRows() {
    rowLimit += 5 * PAGE_SIZE;
    renderPage();
  }

  const searchInput = h("input", {
    type: "search", id: "search", placeholder: "Search names, ids, users and tags", ariaLabel: "Search",
    value: filters.get("q") ?? "", oninput: () => setFilter("q", searchInput.value),
  });
  const menus = Object.fromEntries(["queue", "type"].map((name) =>
    [name, h("select", { id: name, ariaLabel: name, onchange: (event) => setFilter(name, event.target.value) })]));
  const [tiles, results] = [h("div.tiles"), h("div", { id: "results" })];
  main.append(tiles, h("section.card.flush", h("div.tools", searchInput, Object.values(menus)), results));

  function renderPage() {
    const terms = (filters.get("q") ?? "").toLowerCase().split(/\s+/);
    const selectedGroup = filters.get("state") ?? "";
    const matchingApps = sortedApps.filter((app) => terms.every((term) => app.searchText.includes(term)) &&
      Object.keys(menus).every((name) => !filters.has(name) || app[name] === filters.get(name)));
    const appsByGroup = Object.groupBy(matchingApps, (app) => getStateClass(getDisplayState(app)));
    const getGroupApps = (group) => (group ? appsByGroup[group] ?? [] : matchingApps);
    const counts = Object.keys(GROUP_TITLES).map((group) => getGroupApps(group).length);
    renderIfChanged(tiles, [counts, selectedGroup], () => Object.entries(GROUP_TITLES).map(([group, title], index) =>
      h(`button.tile.${group || "all"}`,
        { ariaPressed: group === selectedGroup, onclick: () => setFilter("state", group) },
        h("b", formatNumber(counts[index])), title)));
    for (const [name, menu] of Object.entries(menus)) {
      const values = [...new Set(["", filters.get(name) ?? "", ...sortedApps.map((app) => app[name])])].sort();
      renderIfChanged(menu, values, () => values.map((value) =>
        h("option", { value, selected: value === filters.get(name) }, value || `Any ${name}`)));
    }
    const groupApps = getGroupApps(selectedGroup);
    const visibleApps = groupApps.slice(0, rowLimit);
    renderIfChanged(results, [visibleApps, groupApps.length, !appsById.size], () => [
      visibleApps.length > 0 && createTable(COLUMN_TITLES, visibleApps.map(createRow)),
      !visibleApps.length &&
        h("p.empty", appsById.size ? "No application matches." : "No applications yet. Try: kyarn run echo hello"),
      groupApps.length > rowLimit &&
        h("p.empty", `The newest ${formatNumber(rowLimit)} of ${formatNumber(groupApps.length)} `,
          h("button", { onclick: showMoreRows }, "Show more")),
    ]);
  }

  poll(async () => {
    const changes = await fetchJson(`/ui/apps?cursor=${cursor}`);
    if (changes.cursor === cursor) return;
    cursor = changes.cursor;
    const isFullSnapshot = changes.whole;
    if (isFullSnapshot) appsById.clear();
    for (const id of changes.removed) appsById.delete(id);
    for (const app of changes.rows) {
      const searchText = [app.name, app.id, app.user, app.type, ...app.tags].join(" ").toLowerCase();
      appsById.set(app.id, { ...app, searchText });
    }
    sortedApps = [...appsById.values()].sort((a, b) => b.start_time - a.start_time);
    renderPage();
    // bench/rows/web.py reads this mark.
    if (isFullSnapshot) requestAnimationFrame(() => setTimeout(() => performance.mark("list drawn")));
  });
}
