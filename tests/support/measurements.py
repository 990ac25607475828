"""Measurements, stored as the sidecar stores a posted body."""

from robust_agent.pipeline.intake import bodies
from robust_agent.pipeline.intake.measurements import store_measurements


def post_measurements(agent, data, content_type=bodies.JSON):
    model = agent.config.model("churn")
    body = bodies.decode("measurements", data, content_type, model)
    with agent.database.session() as session:
        return store_measurements(session, "churn", model, [body])[0]
