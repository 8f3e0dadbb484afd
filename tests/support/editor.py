"""Label Studio's editor in a real browser, used as an annotator uses it."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.label_studio import EMAIL, PASSWORD
from tests.support.processes import need

SELECTED = "Htx.annotationStore.selected"
_TOOL = f"{SELECTED}.objects[0].getToolsManager().findSelectedTool()?.fullName"
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
_ARGUMENTS = ["--disable-quic", "--disable-gpu", "--no-proxy-server", _ONLY_LOOPBACK]
_NOTHING_COVERS_THE_CANVAS = """() => {
    const stage = document.querySelector('.konvajs-content'), box = stage?.getBoundingClientRect();
    return box?.width && stage.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


@contextmanager
def chromium():
    program = need(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_ARGUMENTS)
        yield browser
        browser.close()


class Editor:
    def __init__(self, browser, url, email=EMAIL, password=PASSWORD, auto_annotation=True):
        self.url = url
        self.context = browser.new_context(viewport={"width": 1400, "height": 860})
        # Logging in through the form would load the whole application once more.
        login = f"{url}/user/login/"
        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.context.request.get(login).text())[1]
        form = {"email": email, "password": password, "csrfmiddlewaretoken": csrf}
        assert self.context.request.post(login, form=form, max_redirects=0).status == 302
        if auto_annotation:
            self.context.add_init_script(
                "localStorage.autoAnnotation = 'true'; localStorage.autoAcceptSuggestions = 'false'"
            )
        self.context.set_default_timeout(90_000)
        self.page = self.context.new_page()

    def start_afresh(self):
        """Forget the page and the editor's settings, but keep the login and the browser's cache of scripts."""
        if self.page.url.startswith(self.url):
            self.page.goto(f"{self.url}/health")
            self.page.evaluate("localStorage.clear(); sessionStorage.clear()")

    def open(self, project, task=None):
        """Without a task, the label stream."""
        self.page.goto(f"{self.url}/projects/{project}/data?" + (f"task={task}" if task else "labeling=1"))
        self.wait_for_task()

    def wait_for_task(self, task=None):
        self.page.wait_for_selector(".konvajs-content canvas", state="attached")
        wanted = f"Htx.task?.id == {task}" if task else "true"
        self.page.wait_for_function(
            f"window.Htx && {wanted} && !Htx.isLoading && {SELECTED}?.objects.every(o => o.isReady ?? true)"
        )
        self.page.wait_for_function(_NOTHING_COVERS_THE_CANVAS)
        self.wait_for_paint()

    def wait_for_paint(self):
        """Until the editor has drawn what it has been told so far."""
        self.page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
        )

    def wait_for_reply_to_show(self):
        self.page.wait_for_function("!Htx.awaitingSuggestions")
        self.wait_for_paint()

    def state(self, expression):
        return self.page.evaluate(f"{SELECTED}.{expression}")

    def turn_on(self, setting):
        self.page.evaluate(f"Htx.settings.{setting} || Htx.settings.toggle{setting[0].upper()}{setting[1:]}()")

    @property
    def tool(self):
        return self.page.evaluate(_TOOL)

    def pick_tool(self, name):
        for _ in range(6):
            if self.tool == f"{name}Tool-dynamic":
                return
            self.page.locator("button.lsf-tool_smart").first.click()
        raise AssertionError(f"there is no smart {name} tool")

    def pick_plain_tool(self, name):
        self.page.locator(f"button[aria-label={name}-tool]:not(.lsf-toolbar__smart *)").first.click()

    def shown_labels(self):
        """As the list of regions has them, oldest first."""
        self.page.wait_for_function(
            f"document.querySelectorAll('.lsf-outliner-item__title').length"
            f" >= {SELECTED}.regions.filter(region => region.labeling).length"
        )
        return [text.strip() for text in self.page.locator(".lsf-outliner-item__title").all_inner_texts()]

    def pick_label(self, text, nth=-1):
        label = self.page.locator(".lsf-label", has_text=text).nth(nth)
        if "lsf-label_selected" not in label.get_attribute("class"):
            label.click()

    def at(self, x, y):
        """The screen position of a point given in percent of the image or the video."""
        stage = self.page.locator(".konvajs-content").first.bounding_box()
        left, top, width, height = self.page.evaluate(
            f"""() => {{
                const o = {SELECTED}.objects.find(o => o.type == 'image' || o.type == 'video');
                if (o.type == 'image')
                    return [o.zoomingPositionX, o.zoomingPositionY,
                            o.stageWidth * o.zoomScale, o.stageHeight * o.zoomScale];
                const {{width, height}} = o.ref.current.videoDimensions, zoom = o.ref.current.zoom;
                return [({stage["width"]} - width * zoom) / 2, ({stage["height"]} - height * zoom) / 2,
                        width * zoom, height * zoom];
            }}"""
        )
        return stage["x"] + left + width * x / 100, stage["y"] + top + height * y / 100

    @contextmanager
    def answered(self):
        with self.page.expect_response(lambda response: "interactive-annotating" in response.url) as reply:
            yield
        self.reply = reply.value.json()
        assert "errors" not in self.reply, self.reply
        self.wait_for_reply_to_show()

    def click(self, x, y, *keys):
        with self.answered():
            for key in keys:
                self.page.keyboard.down(key)
            self.page.mouse.click(*self.at(x, y))
            for key in keys:
                self.page.keyboard.up(key)
        return self.reply["data"]["result"]

    def drag(self, x, y, width, height):
        self.page.mouse.move(*self.at(x, y))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(x + width, y + height), steps=8)
        self.page.mouse.up()

    def press(self, button):
        self.page.click(f"[data-testid=bottombar-{button}-button]")
        self.wait_for_paint()

    def submit(self):
        with self.page.expect_response(
            lambda response: "/annotations" in response.url and response.request.method == "POST"
        ):
            self.press("submit")

    def screenshot(self, name):
        screenshot(self.page, name)


def screenshot(page, name):
    """Kept only if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
