models:
  fraud:
    task: binary
    classes: [ok, fraud]
    positive: fraud
    outcomes: {wait: 60d, default: ok}
    goals:
      - {name: catches-fraud, metric: recall, min: 0.6}
      - {name: spares-customers, metric: false_positive_rate, max: 0.03}
