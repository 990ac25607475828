"""Why a metric moved: the rows that `causes` needs, and its findings in words."""
