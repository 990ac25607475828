models:
  digits:
    task: multiclass
    classes: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    goals:
      - {name: accuracy-floor, metric: accuracy, min: 0.9}
