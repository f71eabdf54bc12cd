"""The page, in Chromium."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from apps.builders import archive
from reports import browser
from reports.browser import texts
from selenium.webdriver import ActionChains, Keys
from web.samples import MARKUP, NOISY, PLAIN, RISKY, SPLIT, TOKEN, begin, until

import apkjury

APPS = {"plain.apk": PLAIN, "broken.apk": b"not an app", "risky.apk": RISKY}
DROP = """
const dataTransfer = new DataTransfer();
for (const [name, bytes] of arguments[0]) {
  dataTransfer.items.add(new File([Uint8Array.from(atob(bytes), (c) => c.charCodeAt())], name));
}
const event = new DragEvent("drop", { dataTransfer, bubbles: true });
document.getElementById("drop").dispatchEvent(event);
"""
FITS = "return document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with browser.start() as driver:
        yield driver


@pytest.fixture
def visit(chromium):
    """Open the page, and fail if a script fails, the policy is broken or another site is asked."""
    sites = ["data:", "blob:"]

    def open_page(client, width=browser.DESKTOP):
        browser.resize(chromium, width)
        sites.append(f"{client.base_url}/")
        chromium.get(sites[-1])
        until(lambda: shown(chromium, "#drop") or shown(chromium, "#sign-in"))
        return chromium

    browser.emulate(chromium)
    chromium.get("about:blank")
    browser.requests(chromium)
    yield open_page
    assert [each for each in chromium.get_log("browser") if each["source"] != "network"] == []
    assert [url for url in browser.requests(chromium) if not url.startswith(tuple(sites))] == []


def find(page, selector):
    return page.find_element("css selector", selector)


def shown(page, selector):
    return [e.text for e in page.find_elements("css selector", selector) if e.is_displayed()]


def drop(page, apps, wait=True):
    page.execute_script(DROP, [(name, base64.b64encode(b).decode()) for name, b in apps.items()])
    until(lambda: not wait or len(texts(page, "#apps summary")) == len(apps))


def press(page, *keys):
    ActionChains(page).send_keys(*keys).perform()


def tab_to(page, selector):
    for _ in range(40):
        press(page, Keys.TAB)
        if page.execute_script("return document.activeElement.matches(arguments[0])", selector):
            return
    pytest.fail(f"The Tab key does not reach {selector}.")


def test_dropped_apps_are_ranked_filtered_and_downloaded(client, visit, tmp_path):
    page = visit(client)
    drop(page, APPS | {"large.apk": bytes(4 << 20)})
    assert texts(page, "summary > .pill") == ["Suspicious", "Not judged", "Not judged", "Unflagged"]
    assert find(page, "#answer").text.startswith("1 of 4 apps")
    assert "3 MB" in shown(page, ".gist")[2]
    find(page, "#filter").send_keys("receive_sms")
    assert len(shown(page, "summary")) == 1
    behaviour = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    for form in ("json", "sarif"):
        find(page, f"#downloads [data-format={form}]").click()
        until(lambda form=form: (path := tmp_path / f"scan.{form}").exists() and path.read_text())
    records = json.loads((tmp_path / "scan.json").read_text())["apps"]
    assert records[2] == client.post("/v1/scan?name=risky.apk", content=RISKY).json()
    assert len(json.loads((tmp_path / "scan.sarif").read_text())["runs"][0]["artifacts"]) == 4


def test_findings_reports_and_comparisons_are_reached_by_keyboard(client, visit, tmp_path):
    page = visit(client)
    for name, content in APPS.items():
        (tmp_path / name).write_bytes(content)
    tab_to(page, "#choose")
    find(page, "#files").send_keys("\n".join(str(tmp_path / name) for name in APPS))
    until(lambda: len(texts(page, "#apps summary")) == len(APPS))
    assert shown(page, ".findings code") == []
    tab_to(page, "summary")
    press(page, Keys.ENTER)
    assert "permission:android.permission.RECEIVE_SMS" in shown(page, ".findings code")
    press(page, Keys.TAB, Keys.ENTER)
    assert "findings" in until(lambda: shown(page, "#report .answer"))[0]
    assert shown(page, "#report th button")  # The report's own script has run.
    page.back()
    until(lambda: page.switch_to.active_element.text == "Open the full report")
    tab_to(page, "#compare")
    press(page, Keys.ENTER)
    # The app without a version name counts as the older one.
    until(lambda: "Gained: nothing" in find(page, "#report-body").text)
    tab_to(page, "#swap")
    press(page, Keys.ENTER)
    until(lambda: "Lost: nothing" in find(page, "#report-body").text)
    tab_to(page, "#back")
    press(page, Keys.ENTER)
    assert len(until(lambda: shown(page, "summary"))) == len(APPS)


def test_an_apps_text_stays_text_and_fits_a_dark_phone(client, visit):
    page = visit(client, browser.PHONE)
    browser.emulate(page, prefers_color_scheme="dark")
    drop(page, {f"{MARKUP}\u202ekpa.exe": NOISY})
    assert f"{MARKUP}\\u202ekpa.exe" in shown(page, ".name")[0]
    assert shown(page, ".findings code")  # A single app is open at once.
    assert page.execute_script(FITS) and shown(page, "#choose")
    find(page, ".about-app .primary").click()
    assert MARKUP in until(lambda: shown(page, "#report .answer"))[0]
    assert page.execute_script(FITS)
    assert texts(page, "main :is(img, script)") == []
    assert find(page, "body").value_of_css_property("background-color") == "rgba(15, 20, 29, 1)"


def test_loose_split_apks_become_one_app(client, visit):
    page = visit(client)
    drop(page, {"split.apk": SPLIT, "base.apk": PLAIN}, wait=False)
    until(lambda: "split.apk" in texts(page, "#apps dd"))
    assert find(page, "#answer").text.startswith("0 of 1 app ")
    find(page, ".about-app .primary").click()
    assert "java.lang" in until(lambda: texts(page, "#report td"))


def test_a_folder_gives_the_apps_that_scan_takes(client, visit, tmp_path):
    files = {"sample.bin": RISKY, ".hidden": PLAIN, "cut.1": PLAIN[:200], "broken.apk": b"text"}
    files |= {"LICENSE": b"text", "a.docx": archive({"a": b""}), "._a.apk": b"", "b": b"PK\5\6" * 9}
    files["c.aar"] = archive({"AndroidManifest.xml": b"<manifest/>"})
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    expected, page = apkjury.scan(tmp_path, threads=1), visit(client)
    find(page, "#folder").send_keys(str(tmp_path))
    until(lambda: find(page, "#answer").text.startswith(f"1 of {len(expected)} apps"))
    names = {text.split("\n")[0].partition("/")[2] for text in shown(page, "summary > .name")}
    assert names == {Path(app.path).name for app in expected} and len(names) == 4
    assert f"{len(expected.passed_over)} files" in find(page, "#problem").text


def test_the_printed_list_has_every_finding_and_no_controls(client, visit):
    page = visit(client)
    drop(page, APPS)
    pdf = base64.b64decode(page.execute_cdp_cmd("Page.printToPDF", {})["data"])
    text = subprocess.check_output(["pdftotext", "-", "-"], input=pdf).decode()
    assert all(word in text for word in (*APPS, "RECEIVE_SMS"))
    assert "SARIF" not in text and "Drop" not in text


def test_the_page_asks_for_the_token_and_waits_for_a_busy_server(start, visit, monkeypatch):
    monkeypatch.setenv("APKJURY_TOKEN", TOKEN)
    client = start(max_requests=1)
    page = visit(client)
    press(page, "wrong", Keys.ENTER)
    until(lambda: shown(page, "#problem"))
    find(page, "#token").clear()
    find(page, "#token").send_keys(TOKEN, Keys.ENTER)
    until(lambda: shown(page, "#drop"))
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    with begin(client, 10, f"Authorization: Bearer {TOKEN}\r\n"):
        until(lambda: client.get("/v1/status").json()["requests"])
        drop(page, {"plain.apk": PLAIN}, wait=False)
        assert until(lambda: shown(page, "#answer"))[0].startswith("Scanned 0 of 1")
        find(page, "#stop").click()
        assert texts(page, "summary > .pill") == ["Not judged"]
        find(page, ".about-app button").click()  # Scan again
        assert shown(page, ".pending progress")
    until(lambda: texts(page, "summary > .pill") == ["Unflagged"])
