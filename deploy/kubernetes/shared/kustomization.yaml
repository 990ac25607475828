# Two agents on PostgreSQL, for all the models of a namespace or a cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../agent, ../monitoring, ../../example]
