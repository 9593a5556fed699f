// Renews the page in place, and filters as the reader types. Without it, the page works by links and reloading.
"use strict";

const RENEW_EVERY_MS = 3000;
const GIVE_UP_AFTER_MS = 10000;
const TYPING_PAUSE_MS = 150;
let timer, latest;

function renewIn(milliseconds, isAskedFor) {
  clearTimeout(timer);
  latest = undefined;
  timer = setTimeout(renew, milliseconds, isAskedFor);
}

function show(fresh) {
  if (!document.querySelector("nav") && fresh.querySelector("nav")) location.reload();
  for (const id of ["live", "stamp"]) {
    const [old, next] = [document.getElementById(id), fresh.getElementById(id)];
    if (!old || !next || old.isEqualNode(next)) continue;
    const focused = [...old.querySelectorAll("a")].indexOf(document.activeElement);
    const scrolled = [...old.querySelectorAll("section")].map((section) => section.scrollLeft);
    old.replaceWith(next);
    next.querySelectorAll("section").forEach((section, index) => (section.scrollLeft = scrolled[index] ?? 0));
    next.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  }
}

async function renew(isAskedFor) {
  const isCopying = getSelection().type === "Range" && document.activeElement.tagName !== "INPUT";
  if (!isAskedFor && (document.hidden || isCopying)) return renewIn(RENEW_EVERY_MS);
  const request = fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_AFTER_MS) });
  latest = request;
  const text = await request.then((answer) => answer.text()).catch(() => "");
  if (latest !== request) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  document.getElementById("lost")?.toggleAttribute("hidden", fresh.getElementById("live") !== null);
  show(fresh);
  renewIn(RENEW_EVERY_MS);
}

document.getElementById("filters")?.addEventListener("input", ({ currentTarget: form }) => {
  const given = [...new FormData(form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", `devices?${new URLSearchParams(given)}`);
  renewIn(TYPING_PAUSE_MS, true);
});
renewIn(RENEW_EVERY_MS);
