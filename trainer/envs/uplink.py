"""A worker's end of the pool."""

import pickle
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection

from trainer import limits
from trainer.envs.arena import Arena
from trainer.envs.camera_watch import CameraWatch
from trainer.envs.number_watch import NumberWatch
from trainer.envs.roster import Roster, too_many_agents
from trainer.envs.spec import BehaviourSpec
from trainer.envs.steps import Actions, Delivery, Failure, Stat, Steps


class Uplink:
    """A host calls `reserve` for each behaviour, fills the arrays, then calls `exchange`."""

    def __init__(self, connection: Connection, arena: Arena, worker: int, workers: int) -> None:
        self.roster = Roster(worker, workers)
        self._connection = connection
        self._send_lock = threading.Lock()
        self._arena = arena
        self._worker = worker
        self._new_specs: dict[str, BehaviourSpec] = {}
        self._reserved: list[tuple[Steps, Sequence[int]]] = []
        self._numbers: dict[str, NumberWatch] = {}
        self._cameras: dict[str, dict[int, CameraWatch]] = {}

    def reserve(self, spec: BehaviourSpec, group: str, ids: Sequence[int], ended: int) -> Steps:
        if len(ids) - ended > limits.AGENTS_PER_PLAYER:
            raise too_many_agents()
        if group not in self._numbers:
            self._new_specs[group] = spec
            self._numbers[group] = NumberWatch()
            self._cameras[group] = {
                position: CameraWatch(spec.name, sensor)
                for position, sensor in enumerate(spec.sensors)
                if sensor.is_image
            }
        steps = Steps.lay_out(self._arena.allocate, spec, self._worker, group, len(ids), ended)
        steps.terminated[:] = False
        steps.allowed[:] = True
        self._reserved.append((steps, ids))
        return steps

    def exchange(self, stats: Sequence[Stat] = ()) -> dict[str, Actions] | None:
        """Deliver the reserved steps and wait for actions by group. None means quit."""
        warnings = [warning for entry in self._reserved for warning in self._inspect(*entry)]
        blocks = [(steps.group, len(ids), steps.ended) for steps, ids in self._reserved]
        self.send(Delivery(self._new_specs, blocks, list(stats), warnings))
        self._new_specs, self._reserved = {}, []
        self._arena.rewind()
        self.roster.end_message()
        reply: dict[str, Actions] | None = pickle.loads(self._connection.recv_bytes())
        return reply

    def send(self, message: Delivery | Failure) -> None:
        with self._send_lock:
            self._connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def _inspect(self, steps: Steps, ids: Sequence[int]) -> list[str]:
        numbers = self._numbers[steps.group]
        numbers.clean(steps)
        self.roster.admit(steps, ids)
        found = [numbers.judge(steps)]
        found += [watch.look(steps.obs[i]) for i, watch in self._cameras[steps.group].items()]
        return [warning for warning in found if warning]
