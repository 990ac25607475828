"""Why a metric moved: inputs that reach the model wrong, a harder mix of cases, or a changed concept."""
