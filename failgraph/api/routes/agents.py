"""Agents, their configs and constraints, and the team's totals."""

from fastapi import APIRouter

from failgraph.api.access import Reading, Writing
from failgraph.api.routes.parameters import SLOW, Body, Name
from failgraph.service.agents import AgentList, Config, ConstraintList
from failgraph.service.runs import Affected
from failgraph.service.stats import Stats

router = APIRouter(prefix="/api/v1", tags=["agents"])


class Switch(Body):
    agent: Name
    constraint_id: Name
    enabled: bool
    config: Name | None = None


@router.get("/agents")
def list_agents(service: Reading) -> AgentList:
    return service.agents.list()


@router.delete("/agents", dependencies=SLOW)
def delete_agent(service: Writing, agent: Name) -> Affected:
    """Remove an agent with its runs, configs, releases and fixes."""
    return service.agents.delete(agent)


@router.get("/config")
def get_config(service: Reading, agent: Name, config: Name | None = None) -> Config:
    """A config by its id or name, or else the one that the latest release used most."""
    return service.agents.config(agent, config=config)


@router.get("/constraints")
def list_constraints(service: Reading, agent: Name, config: Name | None = None) -> ConstraintList:
    return service.agents.constraints(agent, config=config)


@router.patch("/constraints")
def switch_constraint(service: Writing, body: Switch) -> ConstraintList:
    return service.agents.switch_constraint(**dict(body))


@router.get("/stats")
def get_stats(service: Reading) -> Stats:
    return service.stats()
