// Routes a URL to its page. The paths are those of YARN's ResourceManager and NodeManager, so existing links work.

import { fetchJson, poll, storeTokenFromUrl } from "./api.js";
import { showApplicationPage } from "./application.js";
import { showListPage } from "./list.js";
import { showLogPage } from "./logs.js";
import { showQueuesPage } from "./queues.js";

storeTokenFromUrl();
addEventListener("hashchange", () => location.hash.includes("token=") && location.reload());

const main = document.querySelector("main");
// /proxy/ID, /node/containerlogs/CONTAINER/USER/FILE, /cluster/app/ID, /cluster/scheduler or /cluster.
const segments = location.pathname.split("/").slice(1);

// The origin of a master's web UI contains a key, which only a request with the token can obtain.
async function redirectToMasterPage(applicationId) {
  const { page } = await fetchJson(`/ui/apps/${applicationId}`);
  location.replace(page && new URL(page).hostname.endsWith(".localhost") ? page : `/cluster/app/${applicationId}`);
  return false;
}

document.getElementById(segments[1] === "scheduler" ? "to-queues" : "to-applications").ariaCurrent = "page";
poll(async () => {
  document.getElementById("namespace").textContent = (await fetchJson("/ui/session")).namespace;
  return false;
});

if (segments[0] === "proxy") poll(() => redirectToMasterPage(segments[1]));
else if (segments[0] === "node") showLogPage(main, segments[2], decodeURIComponent(segments.slice(4).join("/")));
else if (segments[1] === "app") showApplicationPage(main, segments[2]);
else if (segments[1] === "scheduler") showQueuesPage(main);
else showListPage(main);
