"""Register a Helm release with a Prefect server: its work pool, and a deployment for each job.

python -m gapmend.pipelines.register DIRECTORY [--monitor]

With ``--monitor``, report the stuck runs of the registered release until stopped.
"""

import sys
from pathlib import Path

from ..imputation.errors import InputError
from .flows import configure_prefect

if __name__ == "__main__":
    configure_prefect()
    from .orchestration.schedules import monitor_release, register_release

    command = monitor_release if "--monitor" in sys.argv[2:] else register_release
    try:
        command(Path(sys.argv[1]))
    except (InputError, OSError) as error:
        sys.exit(f"gapmend: {error}")
