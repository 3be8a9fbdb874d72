// Saves each choice on a request's page as it is made, and then shows the request as it now is.
(() => {
  let saving = Promise.resolve();
  let unsaved = 0;

  function fieldsOf(control) {
    const { form } = control;
    const fields = new URLSearchParams({ act: "choose", csrfmiddlewaretoken: form.elements.csrfmiddlewaretoken.value });
    // Going back to an earlier choice must not pass for a form that was sent twice.
    fields.set("made", `${Date.now()} ${unsaved}`);
    fields.set("only", control.name === "kinds" ? "kinds" : "choice");
    if (control.name === "kinds") {
      // The boxes go together, so an old tab could undo a tick that it has not seen.
      fields.set("opened", form.elements.opened.value);
      new FormData(form).getAll("kinds").forEach((kind) => fields.append("kinds", kind));
    } else {
      fields.set(control.name, control.value);
    }
    return fields;
  }

  // Resolves to why it failed, or to nothing. `keepalive` lets it outlive the page.
  async function save(body) {
    try {
      const answer = await fetch(location.href, { method: "POST", body, keepalive: true });
      if (answer.status === 204) return "";
      const isExplained = answer.headers.get("Content-Type")?.startsWith("text/plain");
      return isExplained ? await answer.text() : "Reload the page, and choose again.";
    } catch {
      return "The portal did not answer.";
    }
  }

  function tell(problem) {
    const notice = document.getElementById("unsaved");
    notice.textContent = `That choice was not saved. ${problem}`;
    notice.hidden = false;
  }

  function restore(control) {
    if (control.type === "checkbox") control.checked = !control.checked;
    else control.value = control.dataset.saved;
  }

  document.addEventListener("change", ({ target }) => {
    if (!target.form?.matches("[data-saves-choices]")) return;
    const fields = fieldsOf(target);
    if (!unsaved++) document.getElementById("unsaved").hidden = true;
    saving = saving.then(async () => {
      const problem = await save(fields);
      if (problem) {
        tell(problem);
        restore(target);
      } else {
        target.dataset.saved = fields.get(target.name);
      }
      if (!--unsaved) htmx.trigger("#request", "saved");
    });
  });

  // An answer from before the latest choice would show the earlier one.
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (unsaved && detail.target.id === "request") detail.shouldSwap = false;
  });

  // Links and buttons wait for the choices, and do nothing if one was refused.
  document.addEventListener(
    "click",
    (event) => {
      const control = event.target.closest("a[href], button");
      if (!unsaved || !control) return;
      event.preventDefault();
      event.stopPropagation();
      saving.then(() => document.getElementById("unsaved").hidden && control.click());
    },
    { capture: true },
  );

  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
})();
