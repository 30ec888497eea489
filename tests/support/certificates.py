"""A throwaway authority, with a certificate for the server and for some clients."""

import trustme

from tests.support.servers import table
from toolkernel import Tls


class Certificates:
    def __init__(self, directory):
        self._directory, self._authority = directory, trustme.CA()
        self.ca_file = directory / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca_file)

    def issue(self, name):
        leaf, stem = self._authority.issue_cert(name), self._directory / name
        leaf.cert_chain_pems[0].write_to_path(f"{stem}.pem")
        leaf.private_key_pem.write_to_path(f"{stem}.key")
        return {"cert_file": f"{stem}.pem", "key_file": f"{stem}.key"}

    def client(self, name):
        return Tls(ca_file=self.ca_file, **self.issue(name))

    def mutual_config(self):
        config = table("[tls]", client_ca_file=self.ca_file, **self.issue("127.0.0.1"))
        return config + table("[[certificates]]", name="agent.test", scope="acme")
