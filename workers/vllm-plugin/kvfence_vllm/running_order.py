"""Keeps vLLM's priority scheduling from caching blocks that it never computes.

vLLM hashes a request's new blocks when it schedules them. Under `--scheduling-policy priority` it
may then preempt that request in the same step, which leaves the blocks cached with whatever they
held before. That cannot happen if its victim is always the last running request, as under FCFS.
"""

import itertools
import math

from vllm.v1.request import Request


def put_victims_last(running: list[Request]) -> None:
    running.sort(key=lambda request: (request.priority, request.arrival_time))
    for earlier, later in itertools.pairwise(running):
        # Of requests that tie, as the choices of one completion do, vLLM would take the first.
        if later.priority == earlier.priority and later.arrival_time <= earlier.arrival_time:
            later.arrival_time = math.nextafter(earlier.arrival_time, math.inf)
