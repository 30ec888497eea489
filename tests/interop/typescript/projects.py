"""Makes npm projects outside the checkout that depend on the packed client, as a user's would.

`make -C client/typescript` builds the tarball. The programs come from client/typescript/test.
"""

import json
import shutil
import subprocess

from tests.support.servers import ROOT

PACKAGE = ROOT / "client/typescript"
TOOLS = PACKAGE / "node_modules/.bin"


def install(directory, *packages):
    (directory / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
    command = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    command += ["--no-update-notifier", "--loglevel=error", PACKAGE / "toolkernel.tgz", *packages]
    subprocess.check_call(command, cwd=directory)


def copy_programs(directory, *names):
    for name in names:
        shutil.copy(PACKAGE / "test" / name, directory)


def compile_all(directory, types=("node",)):
    """Check each .ts file against the installed packages' types, and write a .js file beside it."""
    options = {
        "strict": True,
        "target": "es2022",
        "module": "nodenext",
        "skipLibCheck": True,
        "types": types,
        "typeRoots": [str(PACKAGE / "node_modules/@types")],
    }
    config = {"compilerOptions": options, "include": ["*.ts"]}
    (directory / "tsconfig.json").write_text(json.dumps(config))
    subprocess.check_call([TOOLS / "tsc"], cwd=directory)
