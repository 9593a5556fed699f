"""Usage: read_live_page.py URL COMMAND

Uses the controller's page in Chromium as an operator would, and prints what was seen. The shell command
pauses the rollout while the page is open.
"""

import json
import shutil
import subprocess
import sys

from playwright.sync_api import Page, expect, sync_playwright


def words(text: str) -> str:
    return " ".join(text.split())


def listed(page: Page, count: int) -> list[str]:
    """Waits, since the list is renewed a moment after a filter changes."""
    expect(page.locator("#devices h2")).to_have_text(f"{count} of 3 devices")
    return page.locator("#devices td:first-child code").all_inner_texts()


def use(page: Page, url: str, pause: str) -> dict[str, object]:
    seen: dict[str, object] = {}
    page.goto(url)
    seen["steps"] = [words(step) for step in page.locator(".steps li").all_inner_texts()]
    seen["left"], seen["orders"] = page.inner_text(".left"), page.inner_text("#orders")
    page.evaluate("window.isSameVisit = true")
    subprocess.run(pause, shell=True, check=True, stdout=subprocess.DEVNULL)
    expect(page.locator(".steps [aria-current]")).to_contain_text("paused")
    assert page.evaluate("window.isSameVisit")

    page.click("#model-det tbody td:nth-child(2) a")
    seen["by_count"] = listed(page, 1)
    page.click("nav >> text=Devices")
    listed(page, 3)
    page.get_by_label("Search").press_sequentially("not_conf")
    seen["by_search"] = listed(page, 1)
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_label("Search").fill("")
    page.get_by_label("Any condition").select_option("behind")
    seen["by_condition"] = listed(page, 2)
    page.click("nav >> text=Devices")
    page.click(".tag")
    seen["by_label"] = listed(page, 1)
    seen["foreign_elements"] = page.locator("body script, img, iframe").count()

    for device in ("cam-1", "cam-2"):
        page.click("nav >> text=Devices")
        page.click(f"#devices >> text={device}")
        seen[device] = {part: words(page.inner_text(f"#{part}")) for part in ("facts", "models", "failure", "history")}

    page.set_viewport_size({"width": 390, "height": 800})
    overflows = []
    for path in ("", "devices", "device?id=cam-0"):
        page.goto(f"{url}/{path}")
        overflows += [path] if page.evaluate("document.documentElement.scrollWidth > innerWidth") else []
    return {**seen, "overflows": overflows}


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_default_timeout(180_000)
    expect.set_options(timeout=180_000)
    errors: list[str] = []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: errors.append(message.text))
    result = {**use(page, sys.argv[1], sys.argv[2]), "errors": errors.copy()}
    page.context.set_offline(True)
    expect(page.locator("#lost")).to_be_visible()
    print(json.dumps(result))
