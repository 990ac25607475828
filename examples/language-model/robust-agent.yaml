models:
  assistant:
    task: freeform
    metrics:
      - {name: helpful, measurement: thumbs_up}
      - {name: correct, measurement: correct}
      - {name: refusals, better: lower, mean: "prediction LIKE 'I cannot%'"}
    goals:
      - {name: helps, metric: helpful, min: 0.7}
      - {name: is-right, metric: correct, min: 0.8}
      - {name: answers, metric: refusals, max: 0.05}
