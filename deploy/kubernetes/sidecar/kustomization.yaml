# The example model, with the agent in each of its pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [model.yaml, ../monitoring, ../../example]
components: [component]
