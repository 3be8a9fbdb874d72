// From a line of the diff to the event that wrote it, and back.

const all = (selector) => [...document.querySelectorAll(selector)];
const pane = document.getElementById("session");
const shownTimeline = () => pane?.querySelector(":scope > .timeline");
const logOf = (timeline) => timeline.dataset.rows.match(/[0-9a-f]{64}/)[0];

// By log: the longest snapshot that holds it, and by event and file, how many lines were traced.
let traced;
const tracedIn = (log) => (traced ??= JSON.parse(document.getElementById("lines-by-event")?.textContent ?? "null"))?.[log];

function showPrompt(log, event) {
  const behind = document.getElementById("behind");
  const prompt = document.querySelector(`[data-behind~="${log.slice(0, 16)}:${event}"]`);
  behind.replaceChildren(prompt ? prompt.content.cloneNode(true) : "");
  behind.hidden = !prompt;
}

function markLines(origin) {
  for (const run of all(".run[aria-current]")) run.removeAttribute("aria-current");
  const runs = all(`.run[data-origin="${origin}"]`);
  for (const run of runs) run.ariaCurrent = "true";
  return runs;
}

async function showEvent(log, event) {
  const timeline = shownTimeline();
  if (timeline && logOf(timeline) === log) {
    timeline.dispatchEvent(new CustomEvent("timeline:jump", { detail: event, bubbles: true }));
  } else {
    await htmx.ajax("GET", `/sessions/${log}/timeline/?event=${event}`, { source: pane, target: pane });
  }
  pane.closest("section").scrollIntoView({ block: "nearest" });
}

// The lines of a folded file arrive later, and are marked then.
let awaited = "";

function showLines(log, event) {
  const { heldIn, events } = tracedIn(log);
  const origin = `${heldIn}:${event}`;
  const files = Object.keys(events[event]).map((number) => document.getElementById(`file-${number}`));
  for (const file of files) file.open = true;
  showPrompt(heldIn, event);
  const [first] = markLines(origin);
  awaited = origin;
  // In a very long file, they may lie beyond the lines that are loaded.
  if (!first) files[0].querySelector(".more button")?.click();
  first?.closest("section").scrollIntoView({ block: "nearest" });
  const diff = first?.closest(".diff");
  diff?.scrollBy(0, first.getBoundingClientRect().top - diff.getBoundingClientRect().top - 80);
}

function markEvents() {
  for (const timeline of all("#session .timeline")) {
    const events = tracedIn(logOf(timeline))?.events ?? {};
    for (const row of timeline.querySelectorAll(":scope > .chosen > ol > .row:not([data-wrote])")) {
      const count = Object.values(events[row.dataset.event] ?? {}).reduce((sum, lines) => sum + lines, 0);
      if (!count) continue;
      row.dataset.wrote = count;
      const label = `${count.toLocaleString("en")} line${count > 1 ? "s" : ""}`;
      const button = Object.assign(document.createElement("button"), { type: "button", className: "wrote" });
      Object.assign(button, { textContent: label, title: "Show its lines in the diff" });
      row.querySelector(".meta").prepend(button);
    }
  }
}

document.addEventListener("click", (click) => {
  const { target } = click;
  if (!pane || click.ctrlKey || click.metaKey || click.shiftKey || target.closest(".secret")) return;
  const link = target.closest("[data-show]");
  const run = target.closest(".run.written");
  const row = target.closest("#session .row");
  const isSelecting = !getSelection().isCollapsed;
  if (link) {
    click.preventDefault();
    showEvent(...link.dataset.show.split(":"));
  } else if (run && !isSelecting) {
    awaited = "";
    markLines(run.dataset.origin);
    showPrompt(...run.dataset.origin.split(":"));
    showEvent(...run.dataset.origin.split(":"));
  } else if (row?.dataset.wrote && !isSelecting && !target.closest("a, summary, button:not(.wrote)")) {
    const timeline = row.closest(".timeline");
    timeline.dispatchEvent(new CustomEvent("timeline:jump", { detail: row.dataset.event, bubbles: true }));
    showLines(logOf(timeline), row.dataset.event);
  } else if (target.closest('a[href^="#file-"]')) {
    document.querySelector(target.closest("a").hash).open = true;
  } else if (target.closest('[hx-target="#session"]')) {
    document.getElementById("behind").hidden = true;
    pane.closest("section").scrollIntoView({ block: "nearest" });
  }
});

// The keys for the session and the diff bring the whole pane into view.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".workbench [data-key]:focus-visible")) target.closest("section").scrollIntoView({ block: "nearest" });
});

document.addEventListener("htmx:afterSettle", ({ target }) => {
  markEvents();
  if (awaited && target.closest(".diff")) {
    const isShown = document.querySelector(".run[aria-current]");
    if (isShown) markLines(awaited);
    else showLines(...awaited.split(":"));
  }
  const timeline = shownTimeline();
  if (!timeline) return;
  for (const chip of all("[data-log]")) chip.ariaCurrent = chip.dataset.log.includes(logOf(timeline)) ? "true" : null;
  timeline.querySelector(".chosen")?.setAttribute("data-key", "t");
});
markEvents();
