models:
  fractures:
    task: binary
    classes: [normal, fracture]
    positive: fracture
    goals:
      - {name: recall-at-each-site, metric: recall, min: 0.85, each: site}
