models:
  fraud:
    task: binary
    classes: [ok, fraud]
    positive: fraud
    outcomes: {wait: 60d, default: ok}
    metrics:
      - {name: money_caught, metric: recall, weight_by: amount}
      - {name: lost, better: lower, mean: "CASE WHEN outcome = 'fraud' AND prediction = 'ok' THEN amount ELSE 0 END"}
    goals:
      - {name: catches-fraud, metric: recall, min: 0.6}
      - {name: spares-customers, metric: false_positive_rate, max: 0.03}
