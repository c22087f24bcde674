"""An ask's locality, as node affinity for a new pod and as a test for an existing slot. No I/O."""

from typing import NamedTuple

from kyarn.api.constants import Json

ZONE_LABEL = "topology.kubernetes.io/zone"


def _build_node_name_requirement(operator: str, node: str) -> Json:
    # A node's hostname label need not be its name, and a field selector takes one value.
    return {"key": "metadata.name", "operator": operator, "values": [node]}


class Placement(NamedTuple):
    nodes: frozenset[str] = frozenset()
    zones: frozenset[str] = frozenset()
    strict: bool = False

    @property
    def is_unconstrained(self) -> bool:
        return not (self.nodes or self.zones)

    def matches_node(self, node: str | None, zone: str | None) -> bool:
        return node in self.nodes or zone in self.zones

    def apply_node_affinity(self, spec: Json, blacklist: frozenset[str]) -> Json:
        """Return the pod spec with this placement and `blacklist` added to the template's node affinity."""
        if self.is_unconstrained and not blacklist:
            return spec
        locality_terms: list[Json] = [
            {"matchFields": [_build_node_name_requirement("In", node)]} for node in sorted(self.nodes)
        ]
        if self.zones:
            locality_terms.append(
                {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": sorted(self.zones)}]}
            )
        affinity = dict(spec.get("affinity", {}).get("nodeAffinity", {}))
        preferred, required = (
            f"{strength}DuringSchedulingIgnoredDuringExecution" for strength in ("preferred", "required")
        )
        if locality_terms and not self.strict:
            # A named node outweighs its zone.
            preferences = [
                {"weight": 100 if "matchFields" in term else 50, "preference": term} for term in locality_terms
            ]
            affinity[preferred] = [*affinity.get(preferred, []), *preferences]

        # Node selector terms are ORed, so each requirement must be repeated in every term.
        blacklist_term = {"matchFields": [_build_node_name_requirement("NotIn", node) for node in sorted(blacklist)]}
        terms = [
            {
                part: [*template_term.get(part, []), *locality_term.get(part, []), *blacklist_term.get(part, [])]
                for part in ("matchExpressions", "matchFields")
            }
            for template_term in affinity.get(required, {}).get("nodeSelectorTerms", [{}])
            for locality_term in (locality_terms if self.strict and locality_terms else [{}])
        ]
        if any(any(term.values()) for term in terms):
            affinity[required] = {"nodeSelectorTerms": terms}
        return spec | {"affinity": spec.get("affinity", {}) | {"nodeAffinity": affinity}}
