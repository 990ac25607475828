models:
  search:
    task: ranking
    k: 5
    outcomes: {wait: 1h, default: []}
    goals:
      - {name: finds-something, metric: hit_rate, min: 0.6, each: language}
      - {name: best-first, metric: mrr, min: 0.45}
