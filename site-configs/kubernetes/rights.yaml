# A namespace, and an account with all the rights that overlay needs. Apply it with:  kubectl apply -f rights.yaml
# Keep the namespace for overlay alone: whoever may create pods in it can mount any Secret there.
apiVersion: v1
kind: Namespace
metadata:
  name: drones
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: overlay, namespace: drones}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: overlay, namespace: drones}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: overlay, namespace: drones}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: overlay}
subjects:
  - {kind: ServiceAccount, name: overlay, namespace: drones}
