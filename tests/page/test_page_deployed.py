"""The main path in Firefox, and behind nginx under a sub-path; and the examples of /docs."""

import socket
import subprocess

import pytest
from browsing import HORRORS, program, rate, view_user, visit
from firefox import firefox
from playwright.sync_api import expect
from serving import TOKEN, wait_until

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 404; }}
        location /films/ {{
            proxy_pass {address};
            client_max_body_size 2m;
        }}
    }}
}}
"""


@pytest.fixture(scope="module")
def proxied(address, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, address=address))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until((folder / "nginx.pid").exists)  # which it writes once it listens
            yield f"http://127.0.0.1:{port}/films/"
        finally:
            nginx.terminate()


def test_the_main_path_behind_nginx_under_a_sub_path(tab, proxied):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    page = visit(tab, proxied.removesuffix("/"))
    for title in HORRORS:
        rate(page, title)
    expect(page.locator(".card").first).to_contain_text("Horror")
    view_user(page, 7)
    page.reload()
    expect(page.locator("#list-title")).to_have_text("For user 7")
    assert all(url.startswith(proxied) for url in asked[1:])


def test_every_example_of_docs_runs_as_it_is_filled_in(tab, proxied):
    page = visit(tab, proxied)
    page.get_by_role("link", name="API").click()
    operations = page.locator(".opblock", has=page.locator("[data-path^='/api']"))
    expect(operations.first).to_be_visible()
    assert operations.count() >= 11
    for operation in operations.all():
        operation.locator(".opblock-summary-control").dispatch_event("click")
        operation.get_by_text("Try it out").dispatch_event("click")
        with page.expect_response(f"{proxied}api/**") as reply:
            operation.get_by_text("Execute").dispatch_event("click")
        assert reply.value.status == 200 and reply.value.json().get("items") != [], reply.value.url
        operation.locator(".opblock-summary-control").dispatch_event("click")


def test_authorizing_in_docs_brings_that_tokens_examples(tab, address):
    tab.goto(f"{address}docs")
    tab.get_by_role("button", name="Authorize").click()
    tab.get_by_role("textbox").fill(TOKEN)
    with tab.expect_request("**/openapi.json") as asked:
        tab.get_by_label("Apply credentials").click()
    assert asked.value.headers["authorization"] == f"Bearer {TOKEN}"


def test_the_main_path_in_firefox(address, tmp_path):
    with firefox(tmp_path) as window:
        window.visit(f"{address}#token={TOKEN}")
        window.expect("#list-title", "Popular and well liked")
        for title in HORRORS:
            window.type("#search", title)
            window.expect("#found .name", title)
            window.click("#found [aria-label='5 of 5']")
            window.expect("#rated .name", title)
        window.expect(".card .facts", "Horror")
        window.expect(".because", "Because you liked")
        window.click("#rated .remove")
        window.expect("#status", "removed")
        window.visit(address)
        window.expect("#rated .name", HORRORS[1])
        window.click(".card .quiet")
        window.expect("#alike .name", "")
        assert window.evaluate("document.querySelectorAll('#rated .lit').length") == 10
