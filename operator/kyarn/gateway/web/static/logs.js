// The viewer of a container's log files. It follows the selected file as that grows.

import { fetchJson, sendRequest, sleep, waitUntilVisible } from "./api.js";
import { formatBytes, h, renderIfChanged } from "./components.js";

const TAIL_BYTES = 256 << 10;
const MAX_CHARACTERS = 1 << 20;
const STANDARD_FILE_NAMES = ["stdout", "stderr", "syslog"];
const ANSI_ESCAPES = /\x1b\[[0-9;]*[A-Za-z]/g;
const TRUNCATION_NOTE = "Only the end is shown";

// Prefers `requestedName`, then a standard file that is not empty, then an empty one, then any other file.
function selectDefaultFile(files, requestedName) {
  const getRank = ({ fileName, fileSize }) => {
    if (fileName === requestedName) return -99;
    if (!STANDARD_FILE_NAMES.includes(fileName)) return 0;
    return (+fileSize ? -20 : -10) + STANDARD_FILE_NAMES.indexOf(fileName);
  };
  return files.toSorted((a, b) => getRank(a) - getRank(b))[0]?.fileName;
}

export function createLogViewer() {
  const [tabs, note] = [h("div.tabs"), h("span.note")];
  const output = h("pre.log", { id: "log", tabIndex: 0 });
  const scrollToEnd = () => (output.scrollTop = output.scrollHeight);
  const followBox = h("input", { type: "checkbox", checked: true, onchange: () => followBox.checked && scrollToEnd() });
  output.onscroll = () => (followBox.checked = output.scrollHeight - output.scrollTop - output.clientHeight < 24);
  let containerId = null;
  let requestedName = null;
  let currentName = null;
  let files = [];
  let streamController = new AbortController();
  const getFileUrl = () => `/node/containerlogs/${containerId}/-/${encodeURIComponent(currentName)}`;

  async function downloadFile() {
    try {
      const href = URL.createObjectURL(await (await sendRequest(getFileUrl())).blob());
      h("a", { href, download: `${containerId}-${currentName}.log` }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      note.textContent = error.message;
    }
  }

  async function streamFile(signal) {
    const response = await sendRequest(`${getFileUrl()}?start=-${TAIL_BYTES}&follow=true`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let characterCount = 0;
    output.replaceChildren();
    const { fileSize } = files.find((file) => file.fileName === currentName);
    note.textContent = fileSize > TAIL_BYTES ? TRUNCATION_NOTE : "";
    for (let chunk; !(chunk = await reader.read()).done && !signal.aborted;) {
      output.append(chunk.value.replace(ANSI_ESCAPES, ""));
      characterCount += output.lastChild.length;
      while (characterCount - output.firstChild.length > MAX_CHARACTERS) {
        characterCount -= output.firstChild.length;
        output.firstChild.remove();
        note.textContent = TRUNCATION_NOTE;
      }
      if (followBox.checked) scrollToEnd();
      await sleep(50); // batches fast output, to limit the number of layouts
    }
  }

  async function showFile(name) {
    streamController.abort();
    const { signal } = (streamController = new AbortController());
    currentName = name;
    followBox.checked = true;
    output.replaceChildren();
    while (currentName && !signal.aborted) {
      try {
        return await streamFile(signal);
      } catch (error) {
        if (!signal.aborted) note.textContent = error.message;
        await sleep(2000);
      }
    }
  }

  function selectTab(name) {
    requestedName = name;
    showFile(name);
    renderTabs();
  }

  function renderTabs() {
    renderIfChanged(tabs, [files, currentName], () => files.map(({ fileName, fileSize }) =>
      h("button", { ariaPressed: fileName === currentName, onclick: () => selectTab(fileName) },
        fileName, h("small", formatBytes(+fileSize)))));
  }

  // Each call of openContainer increments this, which ends the polling loop of the previous call.
  let latestGeneration = 0;
  async function openContainer(id, fileName = null) {
    const generation = ++latestGeneration;
    [containerId, requestedName, files] = [id, fileName, []];
    showFile(null);
    renderTabs();
    for (; generation === latestGeneration; await sleep(2000), await waitUntilVisible()) {
      try {
        const info = (await fetchJson(`/ws/v1/node/containers/${id}/logs`)).containerLogsInfo;
        if (generation !== latestGeneration) return;
        files = info.containerLogInfo;
        if (!files.length) note.textContent = "It has printed nothing";
        const defaultName = selectDefaultFile(files, requestedName);
        if (defaultName !== currentName && !output.firstChild) showFile(defaultName);
        renderTabs();
        if (info.logAggregationType === "AGGREGATED") return;
      } catch (error) {
        if (generation === latestGeneration) note.textContent = error.message;
      }
    }
  }

  // A browser allows six connections to an origin across all of its tabs, so a hidden tab closes its stream.
  let isSuspended = false;
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) streamController.abort();
    else if (isSuspended) showFile(currentName);
    isSuspended = document.hidden;
  });

  const toolbar = h("div.tools",
    tabs, note, h("label", followBox, "Follow"), h("button", { onclick: downloadFile }, "Download"));
  return { element: h("div.viewer", toolbar, output), openContainer };
}

export function showLogPage(main, containerId, fileName) {
  const applicationId = `application_${containerId.split("_").slice(-4, -2).join("_")}`;
  const viewer = createLogViewer();
  document.title = `${containerId} · kyarn`;
  const applicationLink = h("a.id", { href: `/cluster/app/${applicationId}` }, applicationId);
  main.append(
    h("div.heading", h("div", h("h1", containerId), applicationLink)),
    h("section.card.flush.tall", viewer.element));
  viewer.openContainer(containerId, fileName);
}
