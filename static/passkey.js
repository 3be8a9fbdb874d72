// Confirming a form with a passkey: see accounts/credential.html.
(() => {
  const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
  const encode = (bytes) =>
    btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

  async function confirmWithPasskey({ form, dataset }) {
    const answer = await fetch(dataset.passkey, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    // The form's own page says what has changed, and keeps what was typed.
    if (answer.status === 409) return form.submit();
    if (!answer.headers.get("content-type")?.includes("json")) return "You are no longer signed in. Reload the page.";
    const options = await answer.json();
    if (!answer.ok) return options.detail;
    const { id, response } = await navigator.credentials.get({
      publicKey: {
        ...options,
        challenge: decode(options.challenge),
        allowCredentials: options.allowCredentials.map((known) => ({ ...known, id: decode(known.id) })),
      },
    });
    const parts = ["authenticatorData", "clientDataJSON", "signature"].map((name) => [name, encode(response[name])]);
    form.elements.assertion.value = JSON.stringify({ id, response: Object.fromEntries(parts) });
    form.submit();
  }

  document.addEventListener("click", async ({ target }) => {
    const button = target.closest("[data-passkey]");
    if (!button?.form.reportValidity()) return;
    button.disabled = true;
    const problem = await confirmWithPasskey(button).catch(passkeyProblem);
    if (!problem) return;
    Object.assign(button.form.querySelector("[data-problem]"), { textContent: problem, hidden: false });
    button.disabled = false;
  });
})();
