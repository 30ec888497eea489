"""The tests' view of the payment service in tools.py."""

from tests.support.calls import eventually


class Bank:
    def __init__(self, directory):
        self.directory = directory

    def order(self, *script, finds=("look",)):
        return {"bank": str(self.directory), "script": script, "finds": finds}

    def count(self, name):
        (file := self.directory / name).touch()
        return len(file.read_text().split() if name == "charges" else file.read_text())

    def await_question(self, number=1):
        eventually(lambda: (self.directory / "questions").exists())
        eventually(lambda: self.count("questions") >= number)
