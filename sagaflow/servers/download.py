"""A script that installs one conda-forge package: `python download.py SPEC PREFIX`.

It runs in a separate process, so that Ctrl-C can interrupt it and it does not use the caller's event loop.
"""

import asyncio
import shutil
import sys
from pathlib import Path


async def download(spec: str, prefix: Path) -> None:
    import rattler

    archives = prefix / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=archives / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=archives / "packages", show_progress=False)
    shutil.rmtree(archives)


if __name__ == "__main__":
    try:
        asyncio.run(download(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
