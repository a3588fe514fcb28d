# Set your image here, then: kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
images:
  - name: podfit
    newName: podfit
    newTag: 0.1.0
