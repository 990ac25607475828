apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: churn
spec:
  predictor:
    logger:
      mode: all
      # kustomization.yaml fills in the password.
      url: http://kserve:PASSWORD@robust-agent-kserve:24029/v1/models/churn/kserve
      metadataHeaders: [X-Prediction-Id]
    model:
      modelFormat: {name: sklearn}
      storageUri: pvc://models/churn
