"""`make test-browser`: the notebooks in a real JupyterLab, driven through Chromium.

The server's root is a directory from `vlodtta init`. It is a subset of the repository, so a link that opens
here also opens there. The file's name keeps it out of `make test`. Screenshots go to build/browser/.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from vlodtta_lib.api.notebooks import init

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
SLIDERS = {
    "walkthrough_iwe": ["theta", "gamma", "rho", "lambda"],
    "walkthrough_agreement_filtering": ["outlier fraction", "agreement weight"],
}
LAB_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # render every cell, not only those in view
    "apputils-extension/notification": {"fetchNews": "false"},
}
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
PAGE_TIMEOUT_MS, RUN_TIMEOUT_MS = 90_000, 600_000
ERROR_OUTPUT = ".jp-OutputArea-output[data-mime-type='application/vnd.jupyter.stderr']"

expect.set_options(timeout=PAGE_TIMEOUT_MS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The URL, token and root of a loopback JupyterLab that reads none of the user's settings."""
    home = tmp_path_factory.mktemp("jupyter")
    root = init(home / "my workbook")
    for plugin, values in LAB_SETTINGS.items():
        settings_path = home / "CONFIG/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        settings_path.parent.mkdir(parents=True)
        settings_path.write_text(json.dumps(values))
    directories = {f"JUPYTER_{kind}_DIR": str(home / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=root, env=os.environ | directories) as process:
        try:
            info_path = home / "RUNTIME" / f"jpserver-{process.pid}.json"
            deadline = time.monotonic() + 120
            while not (info_path.exists() and info_path.stat().st_size):
                assert process.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.5)
            yield json.loads(info_path.read_text())
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not on PATH. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def page(server, browser, request):
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    page.set_default_timeout(PAGE_TIMEOUT_MS)
    page.on("dialog", lambda dialog: dialog.accept())  # the confirmation before a reload
    yield page
    save_screenshot(page, request.node.name)
    headers = {"Authorization": f"token {server['token']}"}
    for session in page.request.get(f"{server['url']}api/sessions", headers=headers).json():
        page.request.delete(f"{server['url']}api/sessions/{session['id']}", headers=headers)
    page.close()


def save_screenshot(page, name):
    page.screenshot(path=ROOT / "build" / "browser" / f"{name}.png")


def open_notebook(page, server, name):
    page.goto(f"{server['url']}lab/tree/notebooks/{name}.ipynb?reset&token={server['token']}")
    wait_until_connected(page)


def wait_until_connected(page):
    expect(page.locator("#jp-main-statusbar").get_by_text("| Idle")).to_be_visible()
    page.wait_for_timeout(3000)  # a request sent while the page is still connecting is lost


def click_menu_item(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def run_all_cells(page):
    """Return the errors shown. JupyterLab cancels the cells after one that fails."""
    click_menu_item(page, "Run", "Run All Cells")
    running = page.locator(".jp-InputPrompt").filter(has_text="[*]")
    expect(running.first).to_be_attached()
    expect(running).to_have_count(0, timeout=RUN_TIMEOUT_MS)
    return [text.strip() for text in page.locator(ERROR_OUTPUT).filter(has_text="Error").all_inner_texts()]


def move_slider(page, label, fraction):
    """Click the slider at `fraction` of its length, and wait for another image."""
    slider = page.locator(".widget-slider").filter(has_text=label)
    image = slider.locator("xpath=ancestor::*[contains(@class, 'jp-CodeCell')]").locator("img")
    image.scroll_into_view_if_needed()
    expect(image).not_to_have_js_property("naturalWidth", 0)
    previous_source = image.get_attribute("src")
    track = slider.locator(".noUi-base")
    track.click(position={"x": fraction * track.bounding_box()["width"], "y": 1})
    expect(image).not_to_have_attribute("src", previous_source)
    expect(image).not_to_have_js_property("naturalWidth", 0)


def follow_links(page, links):
    """Click each link within the server, and check that its document opens. Return how many there were."""
    notebook_tab = page.locator("#jp-main-dock-panel .lm-TabBar-tab.jp-mod-current")
    notebook_name = notebook_tab.inner_text()
    link_count = 0
    for link in links.all():
        target = urlsplit(link.evaluate("link => link.href"))
        if target.netloc != urlsplit(page.url).netloc:
            continue
        link.click()
        expect(notebook_tab).to_have_text(Path(target.path).name)
        expect(
            page.locator(".jp-Document:visible :is(.jp-RenderedMarkdown, .cm-line):visible").first
        ).to_be_visible()
        expect(page.locator(".jp-Dialog")).to_have_count(0)
        page.locator("#jp-main-dock-panel .lm-TabBar-tab").filter(has_text=notebook_name).click()
        link_count += 1
    return link_count


def count_relative_links(name):
    cells = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4).cells
    return sum(
        len(re.findall(r"\]\((?!https?:|#)", cell.source)) for cell in cells if cell.cell_type == "markdown"
    )


def find_links(page, cell_selector):
    return page.locator(f".jp-NotebookPanel:visible {cell_selector} a[href]:not([href^='#'])")


@pytest.mark.parametrize("name", SLIDERS)
def test_slider_redraws_its_figure_before_and_after_a_reload(server, page, name):
    open_notebook(page, server, name)
    assert run_all_cells(page) == []
    expect(page.locator(".jp-CodeCell").last).to_contain_text("Not answered yet")
    for label in SLIDERS[name]:
        move_slider(page, label, 0.03)

    with page.expect_response(lambda response: response.request.method == "PUT" and ".ipynb" in response.url):
        page.keyboard.press("ControlOrMeta+s")
    page.reload()
    wait_until_connected(page)
    for label in SLIDERS[name]:
        move_slider(page, label, 0.7)
        save_screenshot(page, f"{name} {label}")


def test_your_own_data_shows_its_figures_and_their_directory(server, page):
    open_notebook(page, server, "your_own_data")
    assert run_all_cells(page) == []
    images = page.locator(".jp-OutputArea-output img")
    expect(images).to_have_count(2)
    for image in images.all():
        image.scroll_into_view_if_needed()
        expect(image).not_to_have_js_property("naturalWidth", 0)
    output_directory = Path(server["root_dir"]) / "figures" / "demo" / "your_own_data"
    expect(page.locator(".jp-OutputArea-output").last).to_contain_text(f"Written to {output_directory}")
    assert (output_directory / "examples.png").is_file()


def test_corrected_method_name_runs_without_a_restart(server, page):
    open_notebook(page, server, "template")
    editor = page.locator(".jp-CodeCell .cm-content").filter(has_text="book.declare_experiment(").first
    source = "\n".join(editor.locator(".cm-line").all_text_contents())
    assert '"vlod-tta"' in source

    editor.fill(source.replace('"vlod-tta"', '"vlod-ta"'))
    [error] = run_all_cells(page)
    assert "Did you mean 'vlod-tta'" in error
    assert "\n" not in error

    editor.fill(source)
    assert run_all_cells(page) == []
    expect(page.locator(".jp-OutputArea-output table").last).to_be_visible()
    assert follow_links(page, find_links(page, ".jp-OutputArea")) >= 1  # to the results page


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if count_relative_links(name)])
def test_links_open(server, page, name):
    open_notebook(page, server, name)
    assert follow_links(page, find_links(page, ".jp-MarkdownCell")) == count_relative_links(name)
