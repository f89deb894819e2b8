// Replaces the parts marked data-live. They hold no field, so nothing that is typed is lost.
const notice = document.getElementById("refresh");

function say(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

// nameOf tells a link or a button from the others, also after its row has moved.
const nameOf = control => control.getAttribute("aria-label") ?? control.getAttribute("href");

// replace keeps the scroll positions and the focus.
function replace(part, next) {
  const scrolled = [...part.querySelectorAll(".scroll")].map(list => [list.scrollLeft, list.scrollTop]);
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const focusedList = [...part.querySelectorAll(".scroll")].indexOf(focused);
  part.replaceChildren(...next.childNodes);

  const lists = [...part.querySelectorAll(".scroll")];
  scrolled.forEach((position, i) => lists[i]?.scrollTo(...position));
  const sameControl = focused && [...part.querySelectorAll("a, button")].find(control => nameOf(control) === nameOf(focused));
  (lists[focusedList] ?? sameControl)?.focus({preventScroll: true});
}

const hasSelection = part => !getSelection().isCollapsed && getSelection().containsNode(part, true);

async function refresh() {
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(15000)});
    if (!response.ok) throw new Error("status " + response.status);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const parts = [...document.querySelectorAll("[data-live]")];
    for (const part of parts) {
      const next = fresh.getElementById(part.id);
      if (!next) throw new Error("another page was sent");
      const beingClicked = part.matches(":has(:active)");
      if (!beingClicked && !hasSelection(part) && next.innerHTML !== part.innerHTML) replace(part, next);
    }
    say(parts.some(hasSelection) ? "The part in which you have selected text does not refresh until you let go of that." : "");
  } catch (error) {
    say("This page cannot refresh (" + error.message + "), so it shows the past.");
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
