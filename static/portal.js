// Behaviour that every page shares, driven by data attributes.

function announce(text) {
  document.querySelector(".toast")?.remove();
  const toast = Object.assign(document.createElement("p"), { className: "notice bad toast", role: "alert" });
  toast.append(text);
  toast.addEventListener("click", () => toast.remove());
  document.querySelector("main").append(toast);
}

document.addEventListener("htmx:sendError", () => announce("The portal did not answer, so part of this page is missing or out of date. Reload it."));

// In place of the browser's own words for a passkey that failed.
function passkeyProblem({ name }) {
  if (!isSecureContext) return "Browsers allow passkeys only over HTTPS or at localhost.";
  if (name === "SecurityError") {
    const named = location.origin.replace(location.hostname, "localhost");
    const advice = location.hostname === "127.0.0.1" ? `Open ${named} instead.` : "Open the portal by its name.";
    return `Browsers do not allow passkeys at this address. ${advice}`;
  }
  if (name === "InvalidStateError") return "This device already has a passkey for your account.";
  if (name === "NotAllowedError") {
    return "No passkey was used: it was cancelled, it took too long, or this device has none that fits. Try again, or use your password.";
  }
  return "The passkey could not be used, so nothing was done. Reload the page and try again.";
}

document.addEventListener("allauth.error", (event) => {
  event.preventDefault();
  announce(passkeyProblem(event.detail.exception));
});

document.addEventListener("click", async ({ target }) => {
  const copy = target.closest("[data-copy]");
  if (copy) {
    await navigator.clipboard.writeText(copy.dataset.copy);
    copy.classList.add("copied");
    setTimeout(() => copy.classList.remove("copied"), 1200);
  }
  const toggle = target.closest("[data-toggle]");
  toggle?.setAttribute("aria-expanded", toggle.getAttribute("aria-expanded") === "false");
});

// data-key="x": that key focuses the field, or clicks the link or button.
document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!control) return;
  event.preventDefault();
  control.focus();
  if (control.matches("a, button, summary, [type=radio], [type=checkbox]")) control.click();
});

// An admin's menu is taller than a laptop's screen.
const here = document.querySelector(".sidebar [aria-current]");
here?.closest(".sidebar").scrollTo(0, here.offsetTop + 3 * here.offsetHeight - innerHeight);

// On a narrow screen a table's rows are stacked, so each cell carries its column's name.
function labelCells() {
  for (const row of document.querySelectorAll(".table tbody tr")) {
    const headings = row.closest("table").tHead?.rows[0].cells ?? [];
    let column = headings.length; // from the right, since a row's first cells may be those of the row above
    for (const cell of [...row.cells].reverse()) {
      const heading = headings[(column -= cell.colSpan)];
      if (heading && cell.colSpan === 1 && !heading.querySelector(".unseen")) cell.dataset.label = heading.textContent;
    }
  }
}
htmx.onLoad(labelCells);

for (const zone of document.querySelectorAll("[data-drop]")) {
  const input = zone.querySelector("input");
  zone.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const hasFolder = [...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (hasFolder) return announce("A folder cannot be uploaded. Open it and drop the files inside.");
    input.files = event.dataTransfer.files;
    input.form.requestSubmit();
  });
}

// data-confirm="Question?", on a form or on one of its buttons. It listens on the way down, so that it comes before htmx.
document.addEventListener(
  "submit",
  (event) => {
    const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
    if (!question || confirm(question)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// The server does a repeated form once. This keeps the second half of a double click off the next page's buttons.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] [type=submit]")) event.preventDefault();
});
