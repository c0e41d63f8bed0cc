// Keeps a page fresh, posts its forms in place, and adds keys. All markup comes from the server.

const main = document.querySelector("main");
const toast = document.querySelector("#toast");
const isLive = main?.hasAttribute("data-live");
const REFRESH_MS = 1000;

/** @param {string} url @param {RequestInit} [options] */
async function load(url, options) {
  const response = await fetch(url, options);
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/** Changes only what differs, so that focus and scroll positions stay. @param {Node} old @param {Node} fresh */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element) || old.nodeName !== fresh.nodeName || isOtherControl(old, fresh)) {
    old.parentNode?.replaceChild(fresh, old);
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, index) => (olds[index] ? morph(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

/** A button that has the focus must not come to mean something else. @param {Element} old @param {Element} fresh */
function isOtherControl(old, fresh) {
  return old.matches("button, input, form") && ["value", "action"].some((name) => old.getAttribute(name) !== fresh.getAttribute(name));
}

function isInUse() {
  return document.hidden || !getSelection()?.isCollapsed || main?.querySelector(".bulk :checked, .bulk .tick:hover, input:not([type=search], [type=checkbox]):focus");
}

async function refresh() {
  const contact = /** @type {HTMLElement} */ (document.querySelector("#contact"));
  try {
    const { response, page } = await load(location.href);
    const fresh = page.querySelector("main");
    if (response.redirected) location.assign(response.url);
    else if (main && fresh && !isInUse()) morph(main, fresh);
    contact.hidden = Boolean(fresh);
  } catch {
    contact.hidden = false;
  }
}

// A page that is slow to make is fetched less often, so that watching it takes little from the node.
async function stayFresh() {
  const start = performance.now();
  if (isLive && !isInUse()) await refresh();
  setTimeout(stayFresh, Math.min(10 * REFRESH_MS, Math.max(REFRESH_MS, 20 * (performance.now() - start))));
}

/** @param {Element | string} outcome */
function announce(outcome) {
  if (typeof outcome === "string") outcome = Object.assign(document.createElement("div"), { className: "notice bad", textContent: outcome });
  toast?.replaceChildren(outcome);
  if (!outcome.matches(".bad")) setTimeout(() => outcome.remove(), 8000);
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} [button] @returns {RequestInit} */
function posting(form, button) {
  return { method: "POST", body: new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)])) };
}

document.addEventListener("submit", async (event) => {
  const [form, button] = [/** @type {HTMLFormElement} */ (event.target), event.submitter];
  if (!main?.contains(form) || form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
    const { response, page } = await load(form.getAttribute("action") ?? "", posting(form, button));
    if (response.redirected) return location.assign(response.url);
    announce(page.querySelector("#outcome") ?? page.body.textContent ?? "");
    if (response.ok) {
      form.reset();
      await refresh();
    }
  } catch {
    announce("The node did not answer. Look whether it took effect before you try again.");
  } finally {
    form.ariaBusy = null;
  }
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.matches("[data-submits]")) target.form?.submit();
  if (target instanceof HTMLInputElement && target.matches("[data-ticks-all]")) {
    for (const box of target.form?.querySelectorAll(".tick input") ?? []) /** @type {HTMLInputElement} */ (box).checked = target.checked;
  }
});

const editor = document.querySelector("[data-preview]");
if (editor instanceof HTMLFormElement) {
  let latest = 0;
  const preview = async () => {
    const mine = ++latest;
    await new Promise((resolve) => setTimeout(resolve, 150));
    const outcome = mine === latest && (await load(editor.dataset.preview ?? "", posting(editor))).page.querySelector("#outcome");
    if (outcome && mine === latest) document.querySelector("#preview")?.replaceChildren(outcome);
  };
  editor.addEventListener("input", preview);
  preview();
}

/** @param {number} step */
function moveInRows(step) {
  const rows = [...document.querySelectorAll("main tbody tr, .concerns li")].filter((row) => row.querySelector("a"));
  rows[Math.max(0, rows.findIndex((row) => row.contains(document.activeElement)) + step)]?.querySelector("a")?.focus();
}

/** @param {string} selector @param {ParentNode | null | undefined} within @returns {HTMLElement | null | undefined} */
const find = (selector, within = document) => within?.querySelector(selector);

let previousKey = "";
document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.key === "Escape") {
    toast?.replaceChildren();
    target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input:not([type=checkbox]), textarea, select")) return;
  /** @type {Record<string, () => void>} */
  const keys = {
    "/": () => find("input[type=search]")?.focus(),
    j: () => moveInRows(1),
    k: () => moveInRows(-1),
    x: () => find(".tick input", target.closest("tr"))?.click(),
  };
  const act = previousKey === "g" ? () => find(`[data-key="${CSS.escape(event.key)}"]`)?.click() : keys[event.key];
  previousKey = event.key;
  if (act) {
    event.preventDefault();
    act();
  }
});

toast?.addEventListener("dblclick", () => toast.replaceChildren());
setTimeout(stayFresh, REFRESH_MS);
