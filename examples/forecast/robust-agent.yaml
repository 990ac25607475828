models:
  demand:
    task: regression
    cadence: 1d
    outcomes: {wait: 3d}
    segments: [horizon]
    goals:
      - {name: within-15-percent, metric: mape, max: 0.15, each: horizon}
