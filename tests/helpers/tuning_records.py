"""Made-up records with valid knobs."""

import socket
from contextlib import ExitStack
from dataclasses import replace

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.targets.native.processor import find_processor
from gqa_compiler.targets.registry import search_space
from gqa_compiler.tuning_db.database import Database
from gqa_compiler.tuning_db.records import Record

SPEC = AttentionSpec(4, 2, 16)
ARCH = find_processor(None).name


def space_of(workload=SPEC, arch=ARCH):
    return search_space("cpu", arch, workload)


def task_of(bucket="decode-1k", workload=SPEC, arch=ARCH):
    return next(task for task in space_of(workload, arch).tasks() if task.bucket.name == bucket)


def record(task=None, *, kind="winner", gain=2.0, trial=1, version=None, **knobs):
    task = task or task_of()
    key = task.key if version is None else replace(task.key, schedule_version=version)
    return Record(1, key, kind, trial, task.default | knobs, "a device", "made up", 1 / gain, 1.0)


def database(location, *records):
    created = Database(location)
    created.create()
    created.add(records)
    return location


def unused_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]
