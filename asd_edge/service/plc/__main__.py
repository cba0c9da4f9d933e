"""The PLC process. Its argument is the descriptor of its connection to the gateway."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from asd_edge.service.plc.worker import run_worker

for library in ("asyncio", "asyncua", "pymodbus"):  # They log each failed poll and bad request.
    logging.getLogger(library).setLevel(logging.CRITICAL)
with suppress(EOFError, ConnectionError):  # The gateway has ended.
    asyncio.new_event_loop().run_until_complete(run_worker(Connection(int(sys.argv[1]))))
os._exit(0)  # At once, so that the ports are free for the next gateway.
