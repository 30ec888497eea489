"""Uses the console as a browser without scripts does."""

import html
import re


class Browser:
    def __init__(self, server, token=None, name=""):
        self.http = server.http(follow_redirects=True)
        self.origin = server.url
        if token:
            assert self.post("sign-in", token=token, name=name).is_success

    def request(self, method, url, *, data=None, **options):
        if method == "GET":
            return self.http.get(url, **options)
        headers = {"origin": self.origin, "content-type": "application/x-www-form-urlencoded"}
        return self.http.post(url, data=data, headers=headers, **options)

    def post(self, url, /, **fields):
        return self.request("POST", url, data=fields)

    def page(self, url, /, **query):
        response = self.http.get(url, params=query or None)
        assert response.is_success, text_of(response)
        return response

    def read(self, url, /, **query):
        return text_of(self.page(url, **query))


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def addresses(response, path):
    """The links and the forms of a page that lead to this path."""
    found = re.findall(rf'(?:href|action|src)="\./({path}(?:\?[^"]*)?)"', response.text)
    return list(dict.fromkeys(map(html.unescape, found)))
