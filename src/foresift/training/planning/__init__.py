"""From held-out scores and a project to a policy and its forecast. `tune` and drift repeat only this."""
