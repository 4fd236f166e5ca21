"""The program that each worker process runs."""

import pickle
import signal
import sys
import threading
from multiprocessing.connection import Connection

from headlight_trainer.envs.logs import keep_trimmed
from headlight_trainer.envs.steps import Failure
from headlight_trainer.envs.unity import compat
from headlight_trainer.envs.worker.channel import ChannelFds, EnvironmentEnded, WorkerChannel
from headlight_trainer.utils.plugins import add_import_paths


def main() -> None:
    """Run the backend that the pool sends, and tell the pool how it ended."""
    compat.install()  # the user's code may import mlagents_envs
    fds = ChannelFds(*map(int, sys.argv[1:]))
    connection = Connection(fds.socket)
    add_import_paths()  # the backend may hold objects from the user's modules
    backend, launch = pickle.loads(connection.recv_bytes())
    channel = WorkerChannel(connection, fds, launch.worker, launch.workers, launch.check_cameras)
    threading.Thread(target=keep_trimmed, args=(launch.log, channel.warn_once), daemon=True).start()
    outcome: Failure | EnvironmentEnded
    try:
        backend.run(channel, launch)
        channel.send(EnvironmentEnded("The environment has closed."))
        return
    except EnvironmentEnded as end:
        outcome = end
    except (Exception, SystemExit) as error:
        outcome = Failure.of(error)
    sys.stdout.flush()
    channel.send(outcome)
    # Closing a socket with unread data resets it, and the outcome would be lost. The pool kills us.
    signal.pause()


if __name__ == "__main__":
    main()
