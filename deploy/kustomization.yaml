# A base with the defaults of `pilotlight install`, which wrote pilotlight.yaml. In your overlay, set the image:
#
#   images: [{name: localhost/pilotlight, newName: registry.example.com/pilotlight}]
#
# For another namespace, dialect or URL, run `pilotlight install` with that flag and keep its output instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pilotlight.yaml
