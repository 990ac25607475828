# The deployments set the database and the address in the environment.
retention: {rows: 30d}
models:
  churn:
    task: binary
    classes: [stay, leave]
    positive: leave
    features:
      numeric: [age, spend]
      categorical: [plan, region]
    reference: reference.csv
    outcomes: {wait: 2m}
    segments: [region]
    domain: {age: {min: 18, max: 95}, plan: [basic, plus, premium]}
    goals:
      - {name: accuracy-floor, metric: accuracy, min: 0.75, window: 24h}
      - {name: recall-holds, metric: recall, max_drop: 0.1, window: 24h}
