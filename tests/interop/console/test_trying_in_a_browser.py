"""What the Try form's script adds to the form."""

from playwright.sync_api import expect

from tests.support.calls import eventually


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_added_fields_keep_their_text_through_a_late_answer_and_back(sign_in, server):
    page, held = sign_in("admin", path="tool?name=ship"), []
    street, sku = page.get_by_label("street"), page.get_by_label("sku")
    page.route("**/try?*", lambda route: held.append(route), times=1)
    press(page, "Add to lines")
    street.press_sequentially("Ma")
    eventually(lambda: page.title() and held)[0].continue_()  # Asking lets Playwright dispatch.
    expect(sku).to_be_visible()
    page.keyboard.type("in")
    press(page, "Add to parts")
    expect(sku.nth(1)).to_be_focused()
    page.keyboard.type("bolt")
    page.get_by_label("qty").nth(1).fill(str(2**70))
    page.keyboard.press("Enter")
    expect(sku.first).to_have_accessible_description("The field 'sku' is required.")
    expect(sku.first).to_be_focused()
    page.keyboard.type("kit")
    press(page, "Run the tool")
    expect(page.get_by_role("group", name="Input")).to_contain_text(str(2**70))

    page.go_back()
    for field, text in ((street, "Main"), (sku.first, "kit"), (sku.nth(1), "bolt")):
        expect(field).to_have_value(text)
    expect(page.get_by_label("qty").nth(1)).to_have_value(str(2**70))
    assert len(server.client(token="admin").list_calls().calls) == 1
