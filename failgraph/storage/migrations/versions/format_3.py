"""Format 3. Written by `make migration`."""

import sqlalchemy as sa
from alembic import op

from failgraph.storage.search import create_index

revision = "3"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("headline", TEXT, nullable=False),
        sa.Column("items", sa.Text(), nullable=False),
        sa.Column("more", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "alerts", ["team", "agent", "created_at"])
    op.create_index(None, "alerts", ["team", "created_at"])
    op.create_table(
        "api_keys",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("access", TEXT, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_index(None, "api_keys", ["team"])
    op.create_table(
        "baselines",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("baseline", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "baselines", ["team", "agent"])
    op.create_table(
        "catalogue_stamps",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("stamp", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "catalogue_stamps", ["team"])
    op.create_table(
        "categories",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "constraints",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("constraint", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "constraints", ["team", "agent"])
    op.create_table(
        "datasets",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("pattern_id", TEXT, nullable=True),
        sa.Column("run_ids", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "datasets", ["team"])
    op.create_table(
        "day_tallies",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("day", TEXT, nullable=False),
        sa.Column("unexplained", sa.BigInteger(), nullable=False),
        sa.Column("reviews", sa.Text(), nullable=False),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("environment", TEXT, nullable=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("passed", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("inferred", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("causes", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "day_tallies", ["team", "agent", "day"])
    op.create_table(
        "deleted_traces",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "deleted_traces", ["team", "agent"])
    op.create_table(
        "destinations",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("url", TEXT, nullable=False),
        sa.Column("format", TEXT, nullable=False),
        sa.Column("secret", TEXT, nullable=False),
        sa.Column("types", sa.Text(), nullable=False),
        sa.Column("agents", sa.Text(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "destinations", ["team"])
    op.create_table(
        "detector_states",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("model_digest", TEXT, nullable=True),
        sa.Column("trained_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("labels", sa.BigInteger(), nullable=False),
        sa.Column("new_runs", sa.BigInteger(), nullable=False),
        sa.Column("new_labels", sa.BigInteger(), nullable=False),
        sa.Column("rescored", sa.Boolean(), nullable=False),
        sa.Column("curve", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "detector_states", ["team", "agent"])
    op.create_table(
        "detectors",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("model", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "detectors", ["team", "agent"])
    op.create_table(
        "domains",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "domains", ["team"])
    op.create_table(
        "exemplar_feeds",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("epoch", TEXT, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("removals", sa.BigInteger(), nullable=False),
        sa.Column("removed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "exemplar_feeds", ["team"])
    op.create_table(
        "exemplars",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("root_cause_id", TEXT, nullable=True),
        sa.Column("source", TEXT, nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("pool_id", TEXT, nullable=False),
        sa.Column("variant_id", TEXT, nullable=False),
        sa.Column("asked", sa.LargeBinary(), nullable=False),
        sa.Column("said", sa.LargeBinary(), nullable=False),
        sa.Column("values", sa.LargeBinary(), nullable=False),
        sa.Column("actions", sa.LargeBinary(), nullable=False),
        sa.Column("facts", sa.LargeBinary(), nullable=False),
        sa.Column("sound_calls", sa.LargeBinary(), nullable=False),
        sa.Column("tools", sa.Text(), nullable=False),
        sa.Column("errors", sa.Text(), nullable=False),
        sa.Column("critical", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "exemplars", ["pool_id", "revision"])
    op.create_index(None, "exemplars", ["root_cause_id"])
    op.create_index(None, "exemplars", ["team", "agent"])
    op.create_index(None, "exemplars", ["team", "revision"])
    op.create_index(None, "exemplars", ["variant_id"])
    op.create_table(
        "graph_changes",
        sa.Column("team", TEXT, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("rows", sa.Text(), nullable=False),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("team", "number"),
    )
    op.create_table(
        "graph_feeds",
        sa.Column("team", TEXT, nullable=False),
        sa.Column("epoch", TEXT, nullable=False),
        sa.Column("latest", sa.BigInteger(), nullable=False),
        sa.Column("reshaped", sa.BigInteger(), nullable=False),
        sa.Column("applied", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("team"),
    )
    op.create_table(
        "held_feedback",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=True),
        sa.Column("release", TEXT, nullable=True),
        sa.Column("outcome", TEXT, nullable=False),
        sa.Column("comments", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "held_feedback", ["team", "received_at"])
    op.create_table(
        "index_state",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("embedding_model", TEXT, nullable=False),
        sa.Column("signature_version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "live_traces",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("trace_id", TEXT, nullable=False),
        sa.Column("session", TEXT, nullable=True),
        sa.Column("user", TEXT, nullable=True),
        sa.Column("secrets", sa.Text(), nullable=False),
        sa.Column("span_count", sa.BigInteger(), nullable=False),
        sa.Column("root_seen", sa.Boolean(), nullable=False),
        sa.Column("last_span_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("assembled", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("run_id", TEXT, nullable=True),
        sa.Column("outcome", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "live_traces", ["due_at"])
    op.create_index(None, "live_traces", ["team", "agent"])
    op.create_index(None, "live_traces", ["team", "session"])
    op.create_table(
        "llm_calls",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "llm_calls", ["team", "agent", "created_at"])
    op.create_table(
        "llm_usage",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("llm_calls", sa.BigInteger(), nullable=False),
        sa.Column("prompt_tokens", sa.BigInteger(), nullable=False),
        sa.Column("completion_tokens", sa.BigInteger(), nullable=False),
        sa.Column("judged_by_llm", sa.BigInteger(), nullable=False),
        sa.Column("llm_failures", sa.BigInteger(), nullable=False),
        sa.Column("answered_from_memory", sa.BigInteger(), nullable=False),
        sa.Column("llm_calls_saved", sa.BigInteger(), nullable=False),
        sa.Column("sampled", sa.BigInteger(), nullable=False),
        sa.Column("sample_agreed", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "llm_usage", ["team"])
    op.create_table(
        "models",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "models", ["team"])
    op.create_table(
        "monitors",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("question_id", TEXT, nullable=False),
        sa.Column("question", TEXT, nullable=True),
        sa.Column("when", TEXT, nullable=True),
        sa.Column("scope", TEXT, nullable=False),
        sa.Column("alert", TEXT, nullable=False),
        sa.Column("gate", TEXT, nullable=False),
        sa.Column("is_failure", sa.Boolean(), nullable=False),
        sa.Column("classifier", sa.Text(), nullable=True),
        sa.Column("labels", sa.BigInteger(), nullable=False),
        sa.Column("trusted_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("checked_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "monitors", ["team", "agent"])
    op.create_table(
        "prompts",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("texts", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "prompts", ["team", "agent"])
    op.create_table(
        "pruned_runs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("config_id", TEXT, nullable=True),
        sa.Column("cause_ids", sa.Text(), nullable=False),
        sa.Column("trace_key", TEXT, nullable=True),
        sa.Column("session_key", TEXT, nullable=True),
        sa.Column("user_key", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "pruned_runs", ["session_key"])
    op.create_index(None, "pruned_runs", ["team", "agent"])
    op.create_index(None, "pruned_runs", ["trace_key"])
    op.create_index(None, "pruned_runs", ["user_key"])
    op.create_table(
        "pull_cursors",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("position", sa.DateTime(timezone=True), nullable=False),
        sa.Column("options", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "pull_cursors", ["team"])
    op.create_table(
        "pulled_changes",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("cursor_id", TEXT, nullable=False),
        sa.Column("revision", TEXT, nullable=False),
        sa.Column("pulled_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "pulled_changes", ["cursor_id", "pulled_at"])
    op.create_index(None, "pulled_changes", ["team"])
    op.create_table(
        "rule_events",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("rule_id", TEXT, nullable=False),
        sa.Column("effect", TEXT, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("request_key", TEXT, nullable=True),
        sa.Column("step_key", TEXT, nullable=True),
        sa.Column("trace_key", TEXT, nullable=True),
        sa.Column("session_key", TEXT, nullable=True),
        sa.Column("user_key", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "rule_events", ["request_key"])
    op.create_index(None, "rule_events", ["rule_id", "at"])
    op.create_index(None, "rule_events", ["rule_id", "effect", "at"])
    op.create_index(None, "rule_events", ["session_key"])
    op.create_index(None, "rule_events", ["step_key"])
    op.create_index(None, "rule_events", ["team", "agent"])
    op.create_index(None, "rule_events", ["trace_key"])
    op.create_index(None, "rule_events", ["user_key"])
    op.create_table(
        "run_aliases",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("trace_id", TEXT, nullable=True),
        sa.Column("linked", sa.Boolean(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "run_aliases", ["run_id"])
    op.create_index(None, "run_aliases", ["team", "agent"])
    op.create_index(None, "run_aliases", ["team", "trace_id"])
    op.create_table(
        "secrets",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "session_secrets",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("session_key", TEXT, nullable=False),
        sa.Column("placeholder", TEXT, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "session_secrets", ["session_key", "at"])
    op.create_index(None, "session_secrets", ["team"])
    op.create_table(
        "subcategories",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("category", sa.Text(), nullable=False),
        sa.Column("code", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("renamed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "subcategories", ["team", "category"])
    op.create_table(
        "task_tallies",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("release", TEXT, nullable=True),
        sa.Column("task", TEXT, nullable=False),
        sa.Column("task_hash", TEXT, nullable=False),
        sa.Column("tools", sa.Text(), nullable=False),
        sa.Column("environment", TEXT, nullable=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("passed", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("inferred", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("causes", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "task_tallies", ["team", "agent", "release", "task_hash"])
    op.create_table(
        "tasks",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "tasks", ["team", "agent"])
    op.create_table(
        "teams",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tool_sets",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("tools", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "tool_sets", ["team", "agent"])
    op.create_table(
        "tools",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "tools", ["team"])
    op.create_table(
        "watches",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.Text(), nullable=False),
        sa.Column("causes", sa.Text(), nullable=False),
        sa.Column("reported", sa.Text(), nullable=False),
        sa.Column("ongoing", sa.Text(), nullable=False),
        sa.Column("busy_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_kind", TEXT, nullable=True),
        sa.Column("last_alert_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("week", TEXT, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "watches", ["team", "agent"])
    op.create_table(
        "agents",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("team_id", TEXT, nullable=False),
        sa.Column("release_order", sa.Text(), nullable=False),
        sa.Column("disabled_constraints", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("team", "name"),
    )
    op.create_table(
        "configs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=True),
        sa.Column("model", TEXT, nullable=True),
        sa.Column("system_prompt", TEXT, nullable=False),
        sa.Column("template", TEXT, nullable=True),
        sa.Column("tools", sa.Text(), nullable=False),
        sa.Column("model_id", TEXT, nullable=True),
        sa.Column("tool_ids", sa.Text(), nullable=False),
        sa.Column("constraint_ids", sa.Text(), nullable=False),
        sa.Column("policy_extracted", sa.Boolean(), nullable=False),
        sa.Column("first_seen", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "configs", ["team", "agent"])
    op.create_table(
        "deliveries",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("alert_id", TEXT, nullable=False),
        sa.Column("destination_id", TEXT, nullable=False),
        sa.Column("destination_name", TEXT, nullable=False),
        sa.Column("state", TEXT, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("attempts", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["alert_id"], ["alerts.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "deliveries", ["alert_id"])
    op.create_index(None, "deliveries", ["state", "due_at"])
    op.create_index(None, "deliveries", ["team", "agent"])
    op.create_table(
        "live_spans",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("live_trace_id", TEXT, nullable=False),
        sa.Column("span", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["live_trace_id"], ["live_traces.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "live_spans", ["live_trace_id"])
    op.create_index(None, "live_spans", ["team"])
    op.create_table(
        "patterns",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("title", TEXT, nullable=False),
        sa.Column("category", sa.Text(), nullable=False),
        sa.Column("votes", sa.Text(), nullable=False),
        sa.Column("first_cause_id", TEXT, nullable=True),
        sa.Column("keyed", sa.Boolean(), nullable=False),
        sa.Column("subcategory_id", TEXT, nullable=True),
        sa.Column("classified", sa.Boolean(), nullable=False),
        sa.Column("renamed", sa.Boolean(), nullable=False),
        sa.Column("summary", TEXT, nullable=True),
        sa.Column("muted", sa.Boolean(), nullable=False),
        sa.Column("shared", sa.Boolean(), nullable=False),
        sa.Column("shared_text", TEXT, nullable=True),
        sa.Column("muted_alone", sa.Boolean(), nullable=True),
        sa.Column("shared_alone", sa.Boolean(), nullable=True),
        sa.Column("kept_apart", sa.Boolean(), nullable=False),
        sa.Column("reviewed", sa.Boolean(), nullable=False),
        sa.Column("merged_into", TEXT, nullable=True),
        sa.Column("merged_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("merged_fix_ids", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["subcategory_id"], ["subcategories.id"], initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "patterns", ["merged_into"])
    op.create_index(None, "patterns", ["shared"])
    op.create_index(None, "patterns", ["subcategory_id"])
    op.create_index(None, "patterns", ["team", "category"])
    op.create_index(None, "patterns", ["team", "classified"])
    op.create_index(None, "patterns", ["team", "reviewed"])
    op.create_table(
        "guard_rules",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("description", TEXT, nullable=False),
        sa.Column("scope", TEXT, nullable=False),
        sa.Column("when", TEXT, nullable=True),
        sa.Column("require", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("state", TEXT, nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.Column("pattern_id", TEXT, nullable=True),
        sa.Column("fix_id", TEXT, nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["pattern_id"], ["patterns.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "guard_rules", ["pattern_id"])
    op.create_index(None, "guard_rules", ["team", "agent", "state"])
    op.create_table(
        "proposed_fixes",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("pattern_id", TEXT, nullable=False),
        sa.Column("found", sa.Text(), nullable=False),
        sa.Column("shipped_in", TEXT, nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["pattern_id"], ["patterns.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "proposed_fixes", ["pattern_id"])
    op.create_index(None, "proposed_fixes", ["team", "agent"])
    op.create_table(
        "releases",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("agent_id", TEXT, nullable=False),
        sa.Column("first_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("announced", sa.Boolean(), nullable=False),
        sa.Column("candidate", sa.Boolean(), nullable=False),
        sa.Column("accepted_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("team", "agent", "name"),
    )
    op.create_table(
        "root_causes",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("pattern_id", TEXT, nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("tool_id", TEXT, nullable=True),
        sa.Column("title", TEXT, nullable=False),
        sa.Column("description", TEXT, nullable=False),
        sa.Column("category", sa.Text(), nullable=False),
        sa.Column("votes", sa.Text(), nullable=False),
        sa.Column("runs", sa.Text(), nullable=False),
        sa.Column("suggested_fix", TEXT, nullable=True),
        sa.Column("mechanism", TEXT, nullable=True),
        sa.Column("worded_by", TEXT, nullable=True),
        sa.Column("descriptions", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("anchor", sa.Boolean(), nullable=False),
        sa.Column("joined_because", TEXT, nullable=True),
        sa.Column("outdated", sa.Boolean(), nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        sa.Column("merged_from", TEXT, nullable=True),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["pattern_id"], ["patterns.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["tool_id"], ["tools.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "root_causes", ["pattern_id"])
    op.create_index(None, "root_causes", ["team", "outdated"])
    op.create_index(None, "root_causes", ["team", "revision"])
    op.create_index(None, "root_causes", ["tool_id"])
    op.create_table(
        "tallies",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("release", TEXT, nullable=True),
        sa.Column("config_id", TEXT, nullable=False),
        sa.Column("model", TEXT, nullable=True),
        sa.Column("domain", TEXT, nullable=True),
        sa.Column("costs", sa.Text(), nullable=False),
        sa.Column("tools", sa.Text(), nullable=False),
        sa.Column("unexplained", sa.BigInteger(), nullable=False),
        sa.Column("reviews", sa.Text(), nullable=False),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("environment", TEXT, nullable=True),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("passed", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("inferred", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("causes", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["config_id"], ["configs.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "tallies", ["config_id"])
    op.create_index(None, "tallies", ["team", "agent", "release"])
    op.create_table(
        "fixes",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("pattern_id", TEXT, nullable=False),
        sa.Column("release", TEXT, nullable=False),
        sa.Column("release_id", TEXT, nullable=False),
        sa.Column("description", TEXT, nullable=False),
        sa.Column("link", TEXT, nullable=True),
        sa.Column("author", TEXT, nullable=True),
        sa.Column("changes", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["pattern_id"], ["patterns.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "fixes", ["pattern_id"])
    op.create_index(None, "fixes", ["team", "agent"])
    op.create_table(
        "runs",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("external_id", TEXT, nullable=True),
        sa.Column("release", TEXT, nullable=True),
        sa.Column("model", TEXT, nullable=True),
        sa.Column("domain", TEXT, nullable=True),
        sa.Column("task", TEXT, nullable=True),
        sa.Column("session", TEXT, nullable=True),
        sa.Column("user", TEXT, nullable=True),
        sa.Column("environment", TEXT, nullable=True),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("outcome", TEXT, nullable=False),
        sa.Column("outcome_source", TEXT, nullable=False),
        sa.Column("inferred_failure", sa.Boolean(), nullable=False),
        sa.Column("failure_probability", sa.Double(), nullable=True),
        sa.Column("step_count", sa.BigInteger(), nullable=False),
        sa.Column("costs", sa.Text(), nullable=False),
        sa.Column("tools_called", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("request", TEXT, nullable=True),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("release_id", TEXT, nullable=True),
        sa.Column("task_id", TEXT, nullable=True),
        sa.Column("domain_id", TEXT, nullable=True),
        sa.Column("config_id", TEXT, nullable=False),
        sa.Column("tally_id", TEXT, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("stage", TEXT, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("reading_priority", sa.BigInteger(), nullable=True),
        sa.Column("diagnosis_id", TEXT, nullable=True),
        sa.Column("root_cause_id", TEXT, nullable=True),
        sa.Column("sure", sa.Boolean(), nullable=False),
        sa.Column("unexplained", sa.Boolean(), nullable=False),
        sa.Column(
            "failed",
            sa.Boolean(),
            sa.Computed("outcome = 'failure' OR inferred_failure", persisted=True),
            nullable=False,
        ),
        sa.Column(
            "occurred_at",
            sa.DateTime(timezone=True),
            sa.Computed(
                "CASE WHEN started_at >= '2000-01-01 00:00:00+00' AND started_at < received_at THEN started_at ELSE received_at END",
                persisted=True,
            ),
            nullable=False,
        ),
        sa.CheckConstraint("outcome IN ('success', 'failure', 'unknown')", name=op.f("ck_runs_outcome")),
        sa.ForeignKeyConstraint(["config_id"], ["configs.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["root_cause_id"], ["root_causes.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["tally_id"], ["tallies.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "runs", ["reading_priority"])
    op.create_index(None, "runs", ["root_cause_id", "received_at"])
    op.create_index(None, "runs", ["stage", "received_at"])
    op.create_index(None, "runs", ["tally_id", "root_cause_id", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "failed", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "occurred_at"])
    op.create_index(None, "runs", ["team", "agent", "outcome", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "reading_priority"])
    op.create_index(None, "runs", ["team", "agent", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "release", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "task", "outcome", "received_at"])
    op.create_index(None, "runs", ["team", "agent", "unexplained", "received_at"])
    op.create_index(None, "runs", ["team", "external_id"])
    op.create_index(None, "runs", ["team", "failed", "received_at"])
    op.create_index(None, "runs", ["team", "received_at"])
    op.create_index(None, "runs", ["team", "session"])
    op.create_index(None, "runs", ["team", "user"])
    op.create_table(
        "answers",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("question_id", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("step_count", sa.BigInteger(), nullable=False),
        sa.Column("day", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("matched", sa.Boolean(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("quote", TEXT, nullable=True),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("sampled", sa.Boolean(), nullable=False),
        sa.Column("monitored", sa.Boolean(), nullable=False),
        sa.Column("audited", sa.Boolean(), nullable=False),
        sa.Column("guess", sa.Boolean(), nullable=True),
        sa.Column("calls", sa.Double(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "answers", ["question_id", "agent", "matched"])
    op.create_index(None, "answers", ["run_id", "question_id"])
    op.create_index(None, "answers", ["team", "agent"])
    op.create_table(
        "config_changes",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("fix_id", TEXT, nullable=False),
        sa.Column("part", TEXT, nullable=False),
        sa.Column("action", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("tool_id", TEXT, nullable=True),
        sa.Column("model_id", TEXT, nullable=True),
        sa.ForeignKeyConstraint(
            ["fix_id"], ["fixes.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["tool_id"], ["tools.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "config_changes", ["fix_id"])
    op.create_index(None, "config_changes", ["team", "agent"])
    op.create_table(
        "diagnoses",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("certainty", TEXT, nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("agent_at_fault", TEXT, nullable=True),
        sa.Column("category", sa.Text(), nullable=False),
        sa.Column("root_cause", TEXT, nullable=False),
        sa.Column("title", TEXT, nullable=True),
        sa.Column("mechanism", TEXT, nullable=True),
        sa.Column("explanation", TEXT, nullable=True),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("suggested_fix", TEXT, nullable=True),
        sa.Column("ending", sa.Text(), nullable=True),
        sa.Column("symptom_step", sa.BigInteger(), nullable=True),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("constraint_ids", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("suspects", sa.Text(), nullable=False),
        sa.Column("contrast", sa.Text(), nullable=True),
        sa.Column("twin_similarity", sa.Double(), nullable=False),
        sa.Column("llm_error", TEXT, nullable=True),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("root_cause_id", TEXT, nullable=True),
        sa.Column("twin_id", TEXT, nullable=True),
        sa.Column("description", TEXT, nullable=True),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("cited_ids", sa.Text(), nullable=False),
        sa.Column("current", sa.Boolean(), nullable=False),
        sa.Column("author", TEXT, nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["root_cause_id"], ["root_causes.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "diagnoses", ["root_cause_id", "current", "source"])
    op.create_index(None, "diagnoses", ["run_id"])
    op.create_index(None, "diagnoses", ["team", "agent", "id"])
    op.create_index(None, "diagnoses", ["twin_id"])
    op.create_table(
        "llm_replies",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=True),
        sa.Column("text", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "llm_replies", ["run_id"])
    op.create_index(None, "llm_replies", ["team", "agent"])
    op.create_table(
        "reading_claims",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "reading_claims", ["team", "agent"])
    op.create_table(
        "readings",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("outcome", TEXT, nullable=False),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("reader", TEXT, nullable=True),
        sa.Column("step_count", sa.BigInteger(), nullable=True),
        sa.Column("asked_whether", sa.Boolean(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("random", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "readings", ["team", "agent", "created_at"])
    op.create_index(None, "readings", ["team", "created_at"])
    op.create_table(
        "reviews",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("outcome", TEXT, nullable=False),
        sa.Column("outcome_before", TEXT, nullable=False),
        sa.Column("source_before", TEXT, nullable=False),
        sa.Column("probability_before", sa.Double(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "reviews", ["team", "agent", "created_at"])
    op.create_index(None, "reviews", ["team", "created_at"])
    op.create_table(
        "run_features",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("features", sa.Text(), nullable=False),
        sa.Column("outcome", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "run_profiles",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("stamp", TEXT, nullable=False),
        sa.Column("columns", sa.LargeBinary(), nullable=False),
        sa.Column("vectors", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "run_tags",
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("value", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
    )
    op.create_index(None, "run_tags", ["name", "value", "run_id"])
    op.create_index(None, "run_tags", ["run_id"])
    op.create_table(
        "transcripts",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("run", sa.LargeBinary(), nullable=False),
        sa.Column("prompt_id", TEXT, nullable=True),
        sa.Column("tool_set_id", TEXT, nullable=True),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.ForeignKeyConstraint(["prompt_id"], ["prompts.id"], initially="DEFERRED", deferrable=True),
        sa.ForeignKeyConstraint(["tool_set_id"], ["tool_sets.id"], initially="DEFERRED", deferrable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(None, "transcripts", ["prompt_id"])
    op.create_index(None, "transcripts", ["tool_set_id"])
    op.create_table(
        "validations",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("team", TEXT, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("log", sa.LargeBinary(), nullable=False),
        sa.Column("facts", sa.Text(), nullable=False),
        sa.Column("config_id", TEXT, nullable=False),
        sa.Column("outcome", TEXT, nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], ondelete="CASCADE", initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    create_index(op.get_bind())
