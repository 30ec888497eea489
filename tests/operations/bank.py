"""The tests' view of the payment service in tools.py."""


class Bank:
    def __init__(self, directory):
        self.directory = directory

    def order(self, *script, finds=("look",)):
        return {"bank": str(self.directory), "script": script, "finds": finds}

    def count(self, name):
        (file := self.directory / name).touch()
        return len(file.read_text().split())
