"""A real PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import free_port

PASSWORD = "correct-horse"


class Postgres:
    def __init__(self):
        folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
        initdb = shutil.which("initdb", path=os.pathsep.join(folders))
        assert initdb, "these tests need PostgreSQL's server; on Debian: apt-get install postgresql"
        self._programs = Path(initdb).parent
        self._owner = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.port = free_port()

    def url(self, database="postgres"):
        return f"postgresql://trainer:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F"
        self._run("pg_ctl", "-l", "log", "-o", options, "--wait", "start")

    def crash(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, "-D", "data", *arguments],
            cwd=self._folder.name,
            user=self._owner,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        Path(self._folder.name, "password").write_text(PASSWORD)
        if self._owner:
            shutil.chown(self._folder.name, self._owner)
        access = ("-U", "trainer", "-A", "scram-sha-256", "--pwfile=password")
        self._run("initdb", *access, "-N", "-E", "UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_):
        with self._folder:
            self.crash()
