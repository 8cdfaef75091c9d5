"""Install conda-forge packages into a folder, without their dependencies."""

import argparse
import asyncio
import sys
from pathlib import Path

from rattler import Gateway, RepoDataRecord, Subdir, install


async def newest_build(gateway: Gateway, pin: str) -> RepoDataRecord:
    found = await gateway.query(["conda-forge"], [Subdir.current(), "noarch"], [pin], recursive=False)
    builds = [record for records in found for record in records]
    if not builds:
        sys.exit(f"conda-forge has no {pin} for {Subdir.current()}")
    return max(builds, key=lambda record: (record.version, record.build_number, str(record.build)))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pins", nargs="+", metavar="NAME=VERSION")
    args = parser.parse_args()
    gateway = Gateway()
    records = [await newest_build(gateway, pin) for pin in args.pins]
    await install(records, args.folder.absolute(), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main())
