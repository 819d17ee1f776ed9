import { setUpFilters, setUpPicks } from "./filters.js";
import { setUpLaunch } from "./launch.js";
import { follow, refresh, showLocalTimes } from "./live.js";
import { post, setUpSession, showRefusal, signInFirst } from "./session.js";

for (const form of document.querySelectorAll("[data-find]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.href = `/configs/${encodeURIComponent(new FormData(form).get("id").trim())}`;
  });
}

// A heat map that is wider than the screen opens at its fastest cell.
for (const cell of document.querySelectorAll("#heat-map td:has(b)")) {
  const box = cell.closest(".table");
  box.scrollLeft = cell.offsetLeft - box.clientWidth / 2;
}

let isPosting = false;

// On the document, because these buttons come and go as the page follows its job.
document.addEventListener("click", async ({ target: { dataset } }) => {
  if (!dataset.post || isPosting || (dataset.confirm && !confirm(dataset.confirm))) return;
  isPosting = true;
  try {
    await post(dataset.post);
    showRefusal("");
    await refresh();
  } catch (error) {
    if (error.status === 401) signInFirst();
    else showRefusal(error.message);
  } finally {
    isPosting = false;
  }
});

setUpSession();
setUpFilters();
setUpPicks();
setUpLaunch();
showLocalTimes(document);
follow();
