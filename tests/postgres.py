"""A real PostgreSQL for the tests, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psycopg

PASSWORD = "s3cr3t-w0rd"
INITDB = shutil.which("initdb") or max(
    Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
)


class Cluster:
    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count()
        self.owner = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        Path(folder, "password").write_text(PASSWORD)
        if self.owner:
            shutil.chown(folder, self.owner)
        self._run(
            "initdb", "-U", "ann", "-A", "scram-sha-256", "--pwfile=password", "-N", "-E", "utf8"
        )

    def start(self):
        self._run(
            "pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self.folder}", "start"
        )

    def crash(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def new_database(self):
        """Its URL."""
        name, address = f"d{next(self._numbers)}", f"ann:{PASSWORD}@127.0.0.1:{self.port}"
        with psycopg.connect(f"postgresql://{address}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"postgresql://{address}/{name}"

    def _run(self, program, *arguments):
        command = [Path(INITDB).with_name(program), "-D", "data", *arguments]
        subprocess.run(
            command, check=True, user=self.owner, cwd=self.folder, stdout=subprocess.DEVNULL
        )
