// The keys of the queue and the signing form.
(() => {
  const all = (selector) => [...document.querySelectorAll(selector)];

  // Typed text lasts in this tab until the thread shows it: through a claim, a comment, a lost race or a new sign-in.
  const plain = (text) => text.replace(/[^\p{L}\p{N}]+/gu, "");
  const posted = all("#thread + .thread .prose").map((entry) => plain(entry.textContent));
  const person = document.querySelector("[data-drafts]").dataset.drafts;
  const page = [person, location.pathname.replace(/^\/w\/[^/]+/, ""), new URLSearchParams(location.search).getAll("review")];
  for (const field of all("[data-draft]")) {
    const key = `draft ${page} ${field.dataset.draft}`;
    if (field.value) sessionStorage.setItem(key, field.value);
    else if (posted.includes(plain(sessionStorage.getItem(key) ?? ""))) sessionStorage.removeItem(key);
    field.value = sessionStorage.getItem(key) ?? "";
    if (field.value) field.closest("[data-unsent]")?.removeAttribute("hidden");
    field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
  }

  const rows = all("[data-row]");
  const ticks = all("[data-row] [type=checkbox]");
  const countTicks = () => {
    for (const button of all("[data-needs-ticks]")) button.disabled = !ticks.some((tick) => tick.checked);
  };
  addEventListener("pageshow", countTicks);

  document.addEventListener("change", async ({ target }) => {
    if (target.matches("[data-tick-all]")) for (const tick of ticks) tick.checked = target.checked;
    countTicks();
    const into = target.dataset.loadInto;
    if (into && target.files.length) document.getElementById(into).value = await target.files[0].text();
  });

  document.addEventListener("keydown", (event) => {
    const form = event.target.closest("form[method=post]");
    if (form && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      const password = form.querySelector("[type=password]");
      const passkey = form.querySelector("[data-passkey]");
      if (passkey && !password?.value) passkey.click();
      else if (password && !password.value) password.focus();
      else form.querySelector("[type=submit]")?.click();
    }
    if (event.target.closest("select, textarea, [type=search]") || event.ctrlKey || event.metaKey || event.altKey) return;
    const at = rows.indexOf(event.target.closest("[data-row]"));
    const step = { j: 1, k: -1 }[event.key];
    if (step) rows[Math.max(at + step, 0)]?.querySelector("a.strong").focus();
    if (event.key === "x") rows[at]?.querySelector("[type=checkbox]")?.click();
  });
})();
