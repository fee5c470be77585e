"""The constraints that the graph keeps: those of a config's policy, and those that diagnoses cite."""

from collections.abc import Iterable

from failgraph.graph_schema import Constraint
from failgraph.storage import Reader, Writer
from failgraph.storage.models import AgentConfig, ConstraintNode


def load_policy(tx: Reader, config: AgentConfig) -> list[Constraint]:
    nodes = tx.get_many(ConstraintNode, config.constraint_ids)
    return [nodes[node_id].constraint for node_id in config.constraint_ids if node_id in nodes]


def record_policy(tx: Writer, config_id: str, constraints: Iterable[Constraint]) -> None:
    config = tx.get(AgentConfig, config_id)
    if config and not config.policy_extracted:
        config.constraint_ids = save_constraints(tx, config.team, config.agent, constraints)
        config.policy_extracted = True
        tx.put(config)


def save_constraints(tx: Writer, team: str, agent: str, constraints: Iterable[Constraint]) -> list[str]:
    nodes = {
        node.id: node
        for node in (
            ConstraintNode(
                id=ConstraintNode.id_for(team, agent, constraint.id),
                team=team,
                agent=agent,
                name=constraint.id,
                constraint=constraint,
            )
            for constraint in constraints
        )
    }
    tx.put(*nodes.values())
    return list(nodes)
