models:
  demand:
    task: regression
    quantiles: [0.1, 0.9]
    baseline: same_day_last_week
    cadence: 1d
    outcomes: {wait: 3d}
    segments: [horizon]
    goals:
      - {name: within-15-percent, metric: mape, max: 0.15, each: horizon}
