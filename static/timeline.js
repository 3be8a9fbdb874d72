// Moving about a timeline. A page may hold several, one inside another, so every look-up starts from one of them.

const timelineOf = (element) => element.closest(".timeline");
const isWhole = (timeline) => timeline.matches(".whole");
const listOf = (timeline) => timeline.querySelector(":scope > .chosen");
const barOf = (timeline) => timeline.querySelector(":scope > .bar");
const formOf = (timeline) => barOf(timeline).querySelector("form");
const rowsOf = (timeline) => [...listOf(timeline).querySelectorAll(":scope > ol > .row")];
const rowAt = (timeline, position) => rowsOf(timeline).find((row) => row.dataset.event === position);
const currentRow = (timeline) => rowsOf(timeline).find((row) => row.ariaCurrent);

function viewOf(timeline) {
  if (!isWhole(timeline)) return listOf(timeline).getBoundingClientRect();
  return { top: Math.max(barOf(timeline).getBoundingClientRect().bottom, 0), bottom: innerHeight };
}

function rowsInView(timeline) {
  const view = viewOf(timeline);
  return rowsOf(timeline).filter((row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return bottom > view.top && top < view.bottom;
  });
}

const scroll = (timeline, distance) => (isWhole(timeline) ? window : listOf(timeline)).scrollBy(0, distance);

function bringIntoView(row) {
  const timeline = timelineOf(row);
  // Twice, because the bar comes to rest only once the page has scrolled.
  for (let pass = 0; pass < 2; pass++) {
    const [view, { top, bottom }] = [viewOf(timeline), row.getBoundingClientRect()];
    if (top < view.top || bottom > view.bottom) scroll(timeline, top - view.top - 60);
  }
}

function remember(timeline, position) {
  if (!isWhole(timeline)) return;
  const { kind, tool } = formOf(timeline).elements;
  const state = Object.entries({ kind: kind.value, tool: tool.value, event: position }).filter(([, value]) => value);
  history.replaceState(null, "", `${location.pathname}${state.length ? "?" : ""}${new URLSearchParams(state)}`);
}

function select(row) {
  const timeline = timelineOf(row);
  currentRow(timeline)?.removeAttribute("aria-current");
  row.ariaCurrent = "true";
  row.focus({ preventScroll: true });
  bringIntoView(row);
  remember(timeline, row.dataset.event);
}

function setFilters(timeline, kind) {
  const fields = formOf(timeline).elements;
  [fields.q.value, fields.tool.value, fields.kind.value] = ["", "", kind];
}

async function jump(timeline, position) {
  if (!rowAt(timeline, position)) {
    setFilters(timeline, "");
    const address = `${timeline.dataset.rows}?event=${position}`;
    await htmx.ajax("POST", address, { source: formOf(timeline), target: listOf(timeline) });
  }
  const row = rowAt(timeline, position);
  if (row) select(row);
}

function markFindings(timeline) {
  const rows = new Map(rowsOf(timeline).filter((row) => !row.dataset.flagged).map((row) => [row.dataset.event, row]));
  for (const finding of barOf(timeline).querySelectorAll("[data-finding]")) {
    const row = rows.get(finding.dataset.finding);
    if (!row) continue;
    const flag = Object.assign(document.createElement("p"), { className: `flag ${finding.className}` });
    flag.append(...finding.cloneNode(true).childNodes);
    row.querySelector(".part").before(flag);
    row.dataset.flagged = "true";
  }
}

function markWindow(timeline) {
  const strip = barOf(timeline).querySelector("[data-targets]");
  const shown = rowsInView(timeline).map((row) => Number(row.dataset.event));
  if (!strip || !shown.length) return;
  const targets = strip.dataset.targets.split(",").map(Number);
  const column = (position) => {
    const distances = targets.map((target) => Math.abs(target - position));
    return distances.indexOf(Math.min(...distances));
  };
  const ends = [column(shown[0]), column(shown.at(-1))];
  strip.querySelector(".window").setAttribute("x", Math.min(...ends));
  strip.querySelector(".window").setAttribute("width", Math.abs(ends[1] - ends[0]) + 1);
}

function refresh() {
  for (const timeline of document.querySelectorAll(".timeline")) {
    markFindings(timeline);
    // An embedded timeline's stylesheet may still be on its way.
    if (!timeline.dataset.opened && getComputedStyle(barOf(timeline)).position !== "static") {
      timeline.dataset.opened = "true";
      if (currentRow(timeline)) bringIntoView(currentRow(timeline));
    }
    markWindow(timeline);
  }
}

function toggleRecord(button) {
  const entry = button.closest(".entry");
  const opening = button.ariaExpanded === "false";
  button.ariaExpanded = String(opening);
  entry.querySelector(":scope > .record")?.remove();
  if (!opening) return;
  const record = entry.appendChild(Object.assign(document.createElement("div"), { className: "text record" }));
  htmx.ajax("GET", button.dataset.record, { source: record, target: record, swap: "innerHTML" });
}

document.addEventListener("click", (event) => {
  const timeline = timelineOf(event.target);
  const control = event.target.closest("[data-jump], [data-targets], [data-kind], [data-record]");
  if (!timeline || !control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const { jump: position, targets, kind } = control.dataset;
  if (position && (isWhole(timeline) || control.closest(".findings"))) {
    event.preventDefault();
    control.closest(".findings")?.removeAttribute("open");
    jump(timeline, position);
  } else if (targets) {
    const [columns, { left, width }] = [targets.split(","), control.getBoundingClientRect()];
    jump(timeline, columns.at(Math.min(((event.clientX - left) / width) * columns.length, columns.length - 1)));
  } else if (kind !== undefined) {
    setFilters(timeline, kind);
    formOf(timeline).requestSubmit();
  } else if (control.dataset.record) {
    toggleRecord(control);
  }
});

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  const timeline = timelineOf(event.target) ?? document.querySelector(".timeline");
  if (!step || !timeline || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, select, textarea")) return;
  event.stopPropagation();
  const [rows, shown, current] = [rowsOf(timeline), rowsInView(timeline), currentRow(timeline)];
  const next = shown.includes(current) ? rows[rows.indexOf(current) + step] : (shown[0] ?? rows[0]);
  if (next) select(next);
  else current?.[step > 0 ? "nextElementSibling" : "previousElementSibling"]?.querySelector("button").click();
}, { capture: true });

// Earlier rows arrive above the reader's place, which must not move; a new choice starts at its top.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const [source, timeline] = [detail.requestConfig.elt, timelineOf(detail.target)];
  if (!timeline) return;
  if (source.matches("[data-earlier]")) {
    const [first] = rowsOf(timeline);
    const { top } = first.getBoundingClientRect();
    requestAnimationFrame(() => scroll(timeline, first.getBoundingClientRect().top - top));
  } else if (detail.target === listOf(timeline)) {
    remember(timeline);
    scroll(timeline, Math.min(detail.target.firstElementChild.getBoundingClientRect().top - viewOf(timeline).top, 0));
  }
});

document.addEventListener("timeline:jump", ({ target, detail }) => jump(target, detail));
document.addEventListener("htmx:afterSettle", refresh);
document.addEventListener("load", ({ target }) => target.matches?.("link") && refresh(), { capture: true });
document.addEventListener("scroll", () => document.querySelectorAll(".timeline").forEach(markWindow), { capture: true });
refresh();
