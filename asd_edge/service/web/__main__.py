"""The web process. Its argument is a listening socket's descriptor. It exits when stdin closes."""

import json
import logging
import os
import signal
import socket
import sys
import threading

_NICENESS = 10


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The gateway handles Ctrl-C, and kills this.
    os.nice(_NICENESS)

    from waitress import serve

    from asd_edge.service.history import History
    from asd_edge.service.web.alarm_media import prerender_plots
    from asd_edge.service.web.api.scoring import MAX_UPLOAD_BYTES
    from asd_edge.service.web.app import create_app
    from asd_edge.service.web.live import LiveState, SiteConfig

    stdin, live = sys.stdin.buffer, LiveState()
    site_line, first_update = stdin.readline(), stdin.readline()
    if not first_update:
        return
    site = SiteConfig(**json.loads(site_line))
    live.apply_update(first_update)

    def read_updates() -> None:
        try:
            for line in stdin:
                live.apply_update(line)
        finally:
            os._exit(0)

    threading.Thread(target=read_updates, daemon=True).start()
    threading.Thread(
        target=prerender_plots, args=[History(site.state_dir), live], daemon=True
    ).start()
    logging.getLogger("waitress").setLevel(logging.ERROR)  # Or clients could fill the log.
    # Waitress reads a whole request before a worker sees it, so a slow client blocks no worker.
    serve(
        create_app(site, live),
        sockets=[socket.socket(fileno=int(sys.argv[1]))],
        threads=6,
        connection_limit=300,
        channel_timeout=30,
        asyncore_use_poll=True,
        max_request_body_size=MAX_UPLOAD_BYTES + 1,  # It rejects a body of this size or more.
        ident="asd-edge",
    )


if __name__ == "__main__":
    main()
