"""Valid specs, and every copy of them in which one node has another type."""

import copy
import functools
import operator
from typing import NamedTuple

REPLACEMENTS = [None, True, 1, 0.5, "text", [], ["text"], [{"key": "value"}], {}, {"key": "value"}]
_REQUIREMENT = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["absent"]}
POD_TEMPLATE = {
    "metadata": {"labels": {"team": "data"}, "annotations": {"owner": "data"}},
    "spec": {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}],
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchExpressions": [_REQUIREMENT]}]
                }
            }
        },
        "securityContext": {"fsGroup": 1000},
        "terminationGracePeriodSeconds": 1,
        "hostAliases": [{"ip": "127.0.0.2", "hostnames": ["alias"]}],
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory"}}],
        "containers": [
            {
                "name": "main",
                "env": [{"name": "MODE", "value": "fast"}],
                "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
                "resources": {"requests": {"ephemeral-storage": "1Mi"}, "limits": {"memory": "128Mi"}},
            },
            {"name": "sidecar", "resources": {"requests": {"cpu": "10m"}}},
        ],
    },
}
_POD_FIELDS = {
    "env": [{"name": "RATE", "value": "0.1"}],
    "files": [{"name": "notes.txt", "content": "notes"}],
    "podTemplate": POD_TEMPLATE,
}
_TASK = {"name": "fit", "command": ["sleep", "600"], "parameters": {"grid": {"RATE": ["1"]}}, "maxRetries": 0}
VALID_SPECS = [
    (
        "Application",
        {
            **_POD_FIELDS,
            "master": {"script": "sleep 600", "resources": {"cpu": "20m"}, "retry": {"exitCodes": [3]}},
            "maxAttempts": 1,
            "tags": ["nightly"],
            "logs": {"include": ["std*"]},
            "ttlSecondsAfterFinished": 3600,
        },
    ),
    ("Application", {"tasks": [{**_TASK, "podTemplate": POD_TEMPLATE}], "maxAttempts": 1}),
    ("SlotPool", {**_POD_FIELDS, "size": 1, "resources": {"cpu": "20m"}}),
    ("Queue", {"max": {"cpu": "50%"}, "namespaceMax": {"pods": 5}, "namespaces": ["team-*"], "masterShare": "20%"}),
]


class Mutation(NamedTuple):
    kind: str
    path: tuple
    spec: dict

    def is_named_in(self, message):
        """Whether `message` names the mutated field or, for an entry of a map, the map."""
        fields = [part for part in self.path if isinstance(part, str)]
        return any(field in message for field in fields[-2:])


def _list_paths(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from _list_paths(child, (*path, key))


def list_mutations():
    mutations = []
    for kind, spec in VALID_SPECS:
        for path, original in _list_paths(spec):
            for replacement in REPLACEMENTS:
                if type(replacement) is not type(original):
                    mutated = copy.deepcopy(spec)
                    functools.reduce(operator.getitem, path[:-1], mutated)[path[-1]] = replacement
                    mutations.append(Mutation(kind, path, mutated))
    return mutations
