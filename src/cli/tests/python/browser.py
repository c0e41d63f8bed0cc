"""Uses the console in Chromium, as an operator would. The product tests run it in a cluster's folder."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

MARKUP = "<img src=x onerror=\"document.title='run'\"></pre></textarea><script>document.title='run'</script>'&amp;"


def quorun(*arguments):
    return json.loads(subprocess.check_output(["quorun", "--json", *arguments]))


def until(condition: Callable):
    ignored = [NoSuchElementException, StaleElementReferenceException]
    try:
        return WebDriverWait(browser, 30, 0.05, ignored).until(lambda _: condition())
    except Exception:
        print(browser.current_url, browser.find_element("tag name", "body").text)
        raise


def see(text, where="main"):
    until(lambda: text in browser.find_element("css selector", where).get_property("textContent"))


def press(text):
    until(lambda: browser.find_element("xpath", f'//*[self::a or self::button][contains(., "{text}")]').click() or True)


def fill(name, text):
    field = until(lambda: browser.find_element("name", name))
    field.clear()
    field.send_keys(text)


def log_in():
    browser.get(site + "/queues")
    fill("token", "wrong" + Keys.ENTER)
    see("not valid", "#outcome")
    fill("token", quorun("token", "create", "admin")["token"] + Keys.ENTER)
    see("No queue holds a unit")
    assert browser.current_url == site + "/queues"


def mend_a_stuck_queue():
    charge = "grep -q 'price.: *null' && echo 'it has no price' >&2 && exit 1; echo $QUORUN_TID >> charged"
    quorun("handler", "set", "shop", "--function", "charge", "--", "sh", "-c", charge)
    quorun("queue", "register", "*")
    quorun("send", "charge", "--queue", "ORDER_17", "--data", '{"price": null}', "--tid", "charge-17")
    quorun("send", "charge", "--queue", "ORDER_17", "--queue", "CUSTOMER_4", "--tid", "second")
    browser.find_element("tag name", "body").send_keys("go")
    press("it has no price")
    see("is blocked by unit charge-17", "#why")
    press("CUSTOMER_4")
    see("CUSTOMER_4 shares its first unit with ORDER_17, which is blocked", "#why")
    press("ORDER_17")
    press("charge-17")
    press("Edit")
    fill("calls", '[{"function": "charge", "data": {"price": 12}}]')
    press("Save")
    see('{"price": 12}', ".payload")
    press("ORDER_17")
    press("Retry")
    see("ORDER_17 is empty", "#why")
    assert Path("charged").read_text().split() == ["charge-17", "second"]


def act_on_many_by_keyboard():
    quorun("queue", "stop", "BULK_*")
    for number in range(3):
        quorun("send", "charge", "--queue", f"BULK_{number}")
    browser.get(site + "/queues")
    webdriver.ActionChains(browser).send_keys("/BULK", Keys.ENTER).perform()
    see("All that match BULK*")
    webdriver.ActionChains(browser).send_keys("jxjjx").perform()
    press("Delete")
    browser.switch_to.alert.accept()
    see("2 changed", "#toast")
    assert [queue["name"] for queue in quorun("queue", "list")] == ["BULK_1"]


def restore_a_parked_unit_and_leave_it_ready():
    quorun("unit", "park", quorun("queue", "show", "BULK_1")["first_tid"])
    quorun("queue", "restart", "BULK_*")
    quorun("queue", "stop", "BULK_1")
    browser.get(site + "/queues?show=parked&name=BULK")
    press("Restore all that match")
    see("1 changed", "#toast")
    browser.get(site + "/queue?name=BULK_1")
    press("Restart without activating")
    see("READY", "h1")
    assert quorun("queue", "show", "BULK_1")["depth"] == 1


def follow_a_new_job():
    browser.get(site + "/jobs")
    press("New job")
    fill("name", "close-books")
    fill("start.cron", "0 0 30 2 *")
    see("can never fire", "#preview")
    fill("start.cron", "30 2 1 1 *")
    fill("start.tz", "Europe/Berlin")
    see("-01-01 02:30:00", "#preview")
    fill("step.0.program", "sh -c 'echo begun; until [ -e go ]; do sleep 0.05; done; echo balanced'")
    press("Save")
    press("Start now")
    until(lambda: browser.find_element("css selector", "#toast a")).click()
    see("begun", "#log")
    run = browser.current_url
    press("Timeline")
    see("close-books: since", ".gantt .busy")
    browser.get(run)
    Path("go").touch()
    see("balanced", "#log")
    see("FINISHED", "h1")
    press("Timeline")
    see("close-books, run", ".gantt .good")


def saving_a_form_as_it_is_changes_nothing():
    Path("all.toml").write_text(Path(__file__).with_name("definitions.toml").read_text())
    created = quorun("apply", "-f", "all.toml")["created"]
    before = subprocess.check_output(["quorun", "export"])
    assert len({key["kind"] for key in created}) == 13
    for key in created:
        browser.get(f"{site}/define?kind={key['kind']}&name={key['name']}")
        press("Save")
        until(lambda: "/define" not in browser.current_url)
    assert subprocess.check_output(["quorun", "export"]) == before


def text_stays_text():
    noisy = MARKUP + "\x1b[31m\u202e"
    quorun("handler", "set", MARKUP, "--function", MARKUP, "--", "sh", "-c", 'printf %s "$0" >&2; exit 1', noisy)
    quorun("send", MARKUP, "--queue", MARKUP, "--tid", MARKUP, "--data", json.dumps(noisy))
    quorun("queue", "stop", "S" + MARKUP, "--reason", noisy)
    quorun("job", "create", MARKUP, "--description", noisy, "--", "sh", "-c", 'printf %s "$0"; exit 1', noisy)
    run = quorun("job", "start", MARKUP)["id"]
    name = browser.execute_script("return encodeURIComponent(arguments[0])", MARKUP)
    pages = ["/", "/queues", "/queues?show=stops", f"/queue?name={name}", f"/unit?tid={name}", "/schedulers", "/jobs"]
    pages += [f"/unit?tid={name}&edit=1", f"/job?name={name}", "/runs", f"/run?id={run}", "/timeline", "/logs"]
    for page in [*pages, f"/define?kind=job&name={name}", f"/queues?client={name}"]:
        browser.get(site + page)
        see(MARKUP)
        text = browser.find_element("tag name", "main").get_property("textContent")
        assert not browser.find_elements("css selector", "main img, main script"), page
        assert "\x1b" not in text and "\u202e" not in text and browser.title != "run", page
    browser.get(f"{site}/run?id={run}")
    see(MARKUP + "␛[31m", "#log")


def log_out():
    press("Log out")
    until(lambda: browser.find_element("name", "token"))
    browser.get(site)
    assert "/login" in browser.current_url


site = quorun("console")["link"].split("/login")[0]
options = webdriver.ChromeOptions()
for argument in ["--headless", "--no-sandbox", "--window-size=1280,900"]:
    options.add_argument(argument)
options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
    log_in()
    mend_a_stuck_queue()
    act_on_many_by_keyboard()
    restore_a_parked_unit_and_leave_it_ready()
    follow_a_new_job()
    saving_a_form_as_it_is_changes_nothing()
    text_stays_text()
    log_out()
    faults = [entry for entry in browser.get_log("browser") if entry["source"] != "network"]
    assert not faults, faults
