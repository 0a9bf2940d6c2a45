"""Installs a conda-forge package without conda: conda_install.py SPEC FOLDER."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(spec: str, folder: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2]))
    # rattler's worker threads can outlive the interpreter and crash its shutdown.
    os._exit(0)
