import shutil

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.programs import program

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)

NOTE_LOAD = "addEventListener('load', () => { document.documentElement.dataset.loaded = true; })"
# A page whose scripts have not all run, or of which a part is still on its way.
BUSY = "html:not([data-loaded]), html:has(.htmx-request, .htmx-settling, .timeline:not([data-opened]))"
VIOLATIONS = """async ([exclude, options]) => {
    const { violations } = await axe.run({ exclude }, { ...options, resultTypes: ["violations"], preload: false });
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)}`);
}"""


def launch_chromium(playwright):
    """The headless shell needs under half the processor time of the whole browser."""
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium-browser") or program("chromium")
    return playwright.chromium.launch(executable_path=path)


class Visitor:
    """A person in Chromium, who lets a page come to rest before each action and each `expect`.

    Playwright has no such hook for the keyboard, `evaluate` or a plain `assert`. Call `wait_for_rest` before those.
    """

    def __init__(self, browser, url):
        self.url, self.errors = url, []
        self.page = browser.new_context(viewport={"width": 1400, "height": 900}).new_page()
        self.page.set_default_timeout(PATIENCE)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda line: "Content Security" in line.text and self.errors.append(line.text))
        self.page.on("response", lambda answer: answer.status >= 500 and self.errors.append(answer.url))
        self.page.add_init_script(NOTE_LOAD)
        self.page.add_locator_handler(self.page.locator(BUSY), lambda: None)  # Playwright then waits until it is gone

    def sign_in(self, name, password):
        self.open("/accounts/login/")
        self.page.get_by_label("Name or e-mail").fill(name)
        self.page.get_by_label("Password").fill(password)
        self.page.get_by_role("button", name="Sign in", exact=True).click()
        self.page.get_by_role("navigation", name="Main", include_hidden=True).wait_for(state="attached")

    def wait_for_rest(self):
        self.page.wait_for_function("busy => !document.querySelector(busy)", arg=BUSY)

    def open(self, path):
        self.page.goto(self.url + path)
        self.wait_for_rest()
        return self.page

    def accessibility_problems(self, exclude=(), **options):
        self.wait_for_rest()
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT)
        return self.page.evaluate(VIOLATIONS, [list(exclude), options])
