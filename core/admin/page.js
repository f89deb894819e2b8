// Replaces the parts marked data-live. They hold no field, so nothing that is typed is lost.
const state = document.getElementById("refresh");
async function refresh() {
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(15000)});
    if (!response.ok) throw new Error("status " + response.status);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(part.id);
      if (!next) throw new Error("another page was sent");
      const inUse = part.matches(":has(:active), :has(:focus-visible)") || !getSelection().isCollapsed && getSelection().containsNode(part, true);
      if (!inUse && next.innerHTML !== part.innerHTML) part.replaceChildren(...next.childNodes);
    }
    state.hidden = true;
  } catch (error) {
    state.textContent = "This page cannot refresh (" + error.message + "), so it shows the past.";
    state.hidden = false;
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
