"""Replicas of `gqac serve` on Ray Serve, which routes requests and replaces a replica that dies.

    pip install "ray[serve]"
    serve run examples.ray_serve:build folder=/models/build replicas=2 threads=8

Every machine needs the artifact at `folder`. Clients must send $GQAC_API_KEY, if it is set.
"""

import os
from pathlib import Path

from ray import serve

import gqa_compiler
from gqa_compiler.server.app import create_app
from gqa_compiler.server.limits import MAX_REPLIES


def build(arguments: dict[str, str]) -> serve.Application:
    folder, api_key = Path(arguments["folder"]).resolve(), os.environ.get("GQAC_API_KEY")
    threads = int(arguments.get("threads", 1))

    def in_each_replica():
        generator = gqa_compiler.TextGenerator(gqa_compiler.load(folder, threads=threads))
        return create_app(generator, folder.name, api_key=api_key)

    deployment = serve.deployment(
        serve.ingress(in_each_replica)(),
        name="gqac",
        num_replicas=int(arguments.get("replicas", 2)),
        ray_actor_options={"num_cpus": threads, "num_gpus": int(arguments.get("gpus", 0))},
        max_ongoing_requests=MAX_REPLIES,  # Ray's default of 5 would keep the batch small
        max_queued_requests=MAX_REPLIES,
    )
    return deployment.bind()
