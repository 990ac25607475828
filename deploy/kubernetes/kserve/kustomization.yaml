# The shared agents, and an InferenceService whose logger posts to agents of its own.
# First: (umask 077; echo "token=$(openssl rand -hex 24)" > logger.env)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../shared, intake, inference-service.yaml]

secretGenerator:
  - name: robust-agent-kserve
    envs: [logger.env]
    options: {disableNameSuffixHash: true}

# Read by the replacements below, and not applied.
configMapGenerator:
  - name: logger
    envs: [logger.env]
    literals: ["user=http://kserve"]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

# A replacement takes a whole piece between delimiters, so the URL is put together in two steps.
replacements:
  - source: {kind: ConfigMap, name: logger, fieldPath: data.token}
    targets:
      - select: {kind: InferenceService}
        fieldPaths: [spec.predictor.logger.url]
        options: {delimiter: "@", index: 0}
  - source: {kind: ConfigMap, name: logger, fieldPath: data.user}
    targets:
      - select: {kind: InferenceService}
        fieldPaths: [spec.predictor.logger.url]
        options: {delimiter: ":", index: -1}
