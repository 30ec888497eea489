"""A module of the user's that has both state and a plain function."""

VISITS, last = [], ""


def last_page():
    return last


def slug(page):
    return page.lower()
