// Keeps the page current by fetching it again, and replacing the parts of <main> that have changed.
"use strict";

const EVERY = 2000;
const PATIENCE = 15000;
const FIELDS = "input, textarea, select";
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
// What the server sent for each part. The part itself differs once someone opens a <details> in it.
const sent = new WeakMap([...main.children].map((part) => [part, part.outerHTML]));
let isPressed = false;

// A link that is replaced between press and release gets no click.
addEventListener("pointerdown", () => (isPressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => (isPressed = false));

function isEdited(field) {
  if (field.matches("select")) return field.value !== (field.querySelector("[selected]")?.value ?? "");
  return field.type === "checkbox" ? field.checked : field.value !== field.defaultValue;
}

function isInUse(part) {
  const focus = document.activeElement;
  const selection = getSelection();
  return (
    [...part.querySelectorAll(FIELDS)].some(isEdited) ||
    (part.contains(focus) && focus.matches(FIELDS)) ||
    (!selection.isCollapsed && part.contains(selection.anchorNode))
  );
}

function update(fresh) {
  const old = new Map([...main.children].map((part) => [part.id, part]));
  let previous = null;
  for (let part of [...fresh.children]) {
    const shown = old.get(part.id);
    old.delete(part.id);
    if (shown && (sent.get(shown) === part.outerHTML || isInUse(shown))) {
      part = shown;
    } else {
      sent.set(part, part.outerHTML);
      const open = new Set([...(shown?.querySelectorAll("details[open]") ?? [])].map((details) => details.id));
      for (const details of part.querySelectorAll("details")) details.open = open.has(details.id);
      if (shown) shown.replaceWith(part);
      else if (previous) previous.after(part);
      else main.prepend(part);
    }
    previous = part;
  }
  for (const gone of old.values()) if (!isInUse(gone)) gone.remove();
  main.dataset.live = fresh.dataset.live;
}

function say(text, tone) {
  if (pulse.textContent !== text) Object.assign(pulse, { textContent: text, className: `badge ${tone}` });
}

async function refresh() {
  try {
    // Unlike location.href, this has no name and password in it, which fetch refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE) });
    const isPage = response.headers.get("content-type")?.startsWith("text/html") && !response.redirected;
    const fresh = isPage && new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (!fresh || response.status >= 500) return say("out of date", "bad");
    if (!isPressed) update(fresh);
    say("live", "good");
  } catch {
    say("out of date", "bad");
  }
}

async function follow() {
  while (main.dataset.live === "yes") {
    await new Promise((resolve) => setTimeout(resolve, EVERY));
    if (!document.hidden) await refresh();
  }
  say("", "");
}

say("live", "good");
follow();
