// Keeps the part of a page that is marked data-live up to date, by fetching the page again.
import { checkToken, reach } from "./session.js";

const PERIOD_MS = 1500;
const TIME_FORMAT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.dateTime;
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, TIME_FORMAT);
  }
}

// Parts with one key are matched in order.
const keyOf = (node) => `${node.nodeName}#${node.id}`;

// Changes only what differs, so that the focus, a selection and the scroll positions stay.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element)) {
    node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  const old = [...node.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const at = old.findIndex((each) => keyOf(each) === keyOf(child));
    if (at < 0) return child;
    const [kept] = old.splice(at, 1);
    update(kept, child);
    return kept;
  });
  for (const gone of old) gone.remove();
  // Moving a part would take its focus, so the others are placed around the one that has it.
  const at = children.findIndex((child) => child.contains(document.activeElement));
  if (children.every((child, place) => child === node.childNodes[place])) return;
  if (at < 0) node.replaceChildren(...children);
  else {
    children[at].before(...children.slice(0, at));
    children[at].after(...children.slice(at + 1));
  }
}

export async function refresh() {
  const region = document.querySelector("[data-live]");
  if (!region) return location.reload();
  const response = await reach(location.href);
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(`The server answers ${response.status}.`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(region.id);
  showLocalTimes(fresh);
  update(region, fresh);
}

export async function follow() {
  const notice = document.querySelector("#stale");
  while (document.querySelector("[data-live]")) {
    await new Promise((wake) => setTimeout(wake, PERIOD_MS));
    if (document.hidden || !document.querySelector("[data-live]")) continue;
    try {
      await refresh();
      // The server may be back with another token.
      if (!notice.hidden) checkToken();
      notice.hidden = true;
    } catch (error) {
      notice.textContent = `This page is not up to date. ${error.message}`;
      notice.hidden = false;
    }
  }
}
